import shutil

import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import slidemix
from slidemix import SlidemixError, build_model
from slidemix.bags.batch import BagBatch
from slidemix.models.cls_tuning import cls_tuned
from slidemix.models.config import TuningConfig

import textbook
from generated import QUICK, feature_cohort, network
from quick import shape_for

pytestmark = pytest.mark.usefixtures("no_figures")

# The query's width + the gate + the head, for width 32 and 2 classes, from a base of 3.
COUNTS = {
    "abmil": 256 + 1 + 65 * 2,
    "clam-sb": 384 + 1 + 33 * 2,
    "transformer": 32 + 2 * 8 + 65 * 2,
    "transmil": 32 + 2 * 4 + 33 * 2,
    "dsmil": 128 + 1 + (3 * 32 + 1) * 2,
    "attnmisl": 32 + 1 + 33 * 2,
    "ilra": 256 + 8 + 257 * 2,
    "moa-abmil": 4 * (256 + 1) + 33 * 4 + 65 * 2,
}


def base_and_bags(name):
    base = build_model(name, 6, 3, **shape_for(name, width=32, rank=2, top_k=4)).eval()
    base.adapt_to(torch.randn(6), torch.rand(6) + 1, standardise=True)
    return base, [torch.randn(n, 6) for n in (1, 2, 7, 30)]


def changed_by_training(model, bags):
    before = {key: value.clone() for key, value in model.state_dict().items()}
    optimiser, labels = torch.optim.Adam(model.parameters(), 1e-2), torch.tensor([0, 1, 0, 1])
    for _ in range(2):
        output = model.train()(BagBatch.pack(bags, tuple("abcd")))
        optimiser.zero_grad()
        model.loss(output, cross_entropy(output.logits, labels, reduction="none"), labels).mean().backward()
        optimiser.step()
    return {key: value for key, value in model.state_dict().items() if not torch.equal(value, before[key])}


@pytest.mark.parametrize("name", COUNTS)
def test_starts_as_its_base_and_trains_exactly_the_counted_parameters(name):
    base, bags = base_and_bags(name)
    tuned = cls_tuned(base, 2, TuningConfig())
    assert_close(tuned.train()(bags).pooled.embedding, base(bags).pooled.embedding)
    changed = changed_by_training(tuned, bags)
    assert sum(value.numel() for value in changed.values()) == tuned.count_parameters()["trainable"] == COUNTS[name]
    assert not [key for key in changed if ".base." in key]
    remembered, afresh = tuned(BagBatch.pack(bags, tuple("abcd")), scores=True), tuned(bags, scores=True)
    assert_close((remembered.logits, remembered.pooled.attention), (afresh.logits, afresh.pooled.attention))


@pytest.mark.parametrize("name", COUNTS)
def test_joint_tuning_moves_all_that_it_counts_and_the_control_only_its_head(name):
    base, bags = base_and_bags(name)
    joint, control = (cls_tuned(base, 2, TuningConfig(tuning=mode)) for mode in ("joint", "head-only"))
    assert set(changed_by_training(joint, bags)) == {key for key, p in joint.named_parameters() if p.requires_grad}
    assert joint.count_parameters()["trainable"] > 2 * COUNTS[name]
    assert set(changed_by_training(control, bags)) == {"head.weight", "head.bias"}


@pytest.mark.parametrize(("gate", "values"), [("per-head", 16), ("global", 2), ("none", 0)])
def test_gate_sizes(gate, values):
    tuned = cls_tuned(base_and_bags("transformer")[0], 2, TuningConfig(gate=gate))
    assert tuned.count_parameters()["trainable"] == 32 + values + 65 * 2


def test_gated_transformer_equals_the_papers_equations():
    base, bags = base_and_bags("transformer")
    tuned = cls_tuned(base, 2, TuningConfig()).eval()
    tuning = tuned.aggregator
    for parameter in (tuning.cls, tuning.gamma, tuning.beta):
        parameter.data += torch.randn_like(parameter)
    expected = textbook.transformer(
        tuning.base, (bags[3] - base.centre) * base.scale, tuning.cls, tuning.gamma, tuning.beta
    )
    pooled = tuned(bags[3:], scores=True).pooled
    assert_close((pooled.embedding[0], pooled.attention), expected)


def test_frozen_keys_are_computed_once():
    base, bags = base_and_bags("abmil")
    tuned, calls = cls_tuned(base, 2, TuningConfig()), []
    tuned.aggregator.base.keys.register_forward_hook(lambda *_: calls.append(1))
    changed_by_training(tuned, bags)
    assert len(calls) == 1


def test_tuned_run_stands_alone_beside_its_control(features, tmp_path):
    shutil.copytree(features.run.path, tmp_path / "base")
    table = feature_cohort(tmp_path / "new", 18, classes=("a", "b", "c"), seed=1, prefix="Q")
    options = QUICK | {"label": "diagnosis", "base": tmp_path / "base", "folds": 2}
    run = slidemix.tune(tmp_path / "new", table, out=tmp_path / "tuned", **options)
    shutil.rmtree(tmp_path / "base")
    shutil.rmtree(run.path / "control")
    assert run.metrics["parameters"]["trainable"] == 4 * (8 + 1) + 17 * 4 + 65 * 3
    assert "head-only control" in run.metrics["targets"]["diagnosis"]["audit"]
    assert "only a new head" in (run.path / "report.html").read_text()
    base, tuned = (network(r, r.record.folds[0].members[0]) for r in (features.run, run))
    assert torch.equal(tuned.scale, base.scale)
    assert torch.equal(tuned.aggregator.experts[1].base.keys.weight, base.aggregator.experts[1].keys.weight)
    predictions = slidemix.predict(run.path, features.input, out=tmp_path / "p", pages=False).predictions
    assert {"p_a", "p_b", "p_c"} <= set(predictions)
    assert list(predictions["in_training"]) == list(features.table["fold"] != 0)  # whom the base's first model saw
    one = slidemix.predict(run.path, features.input / "P00-0.h5", out=tmp_path / "one")
    assert (one.path / "case-pages" / "P00-0.html").exists()


def test_base_that_saw_a_tested_patient_is_refused_by_id_or_by_content(features, tmp_path):
    options = QUICK | {"label": "diagnosis", "base": features.run.path, "out": tmp_path / "tuned"}
    with pytest.raises(SlidemixError, match=r"has seen \d+ of the patients that fold 0 tests: P"):
        slidemix.tune(features.input, features.table, **options)
    renamed = features.table.assign(patient="other " + features.table["patient"])
    with pytest.raises(SlidemixError, match="tests: other P"):
        slidemix.tune(features.input, renamed, distinct_ids=True, **options)


@pytest.mark.usefixtures("no_reports")
def test_on_the_same_folds_each_model_starts_from_its_match(features, tmp_path):
    options = QUICK | {"label": "diagnosis", "fold_column": "fold", "seeds": 2, "epochs": 1}
    run = slidemix.tune(features.input, features.table, base=features.run.path, out=tmp_path, **options)
    for member in (member for fold in run.record.folds for member in fold.members):
        assert torch.equal(network(run, member).centre, network(features.run, member).centre)


def test_first_stage_and_the_papers_recipe(features, tmp_path):
    options = {"recipe": "ct-mil-paper", "model": "abmil", "width": 16, "epochs": 2, "repeats": 2, "folds": 2}
    run = slidemix.tune(features.input, features.table[:24], label="diagnosis", out=tmp_path, **options)
    assert slidemix.load(tmp_path / "base").record.folds == run.record.folds
    assert (len(run.predictions), len(run.metrics["targets"]["diagnosis"]["folds"])) == (24, 4)
    with pytest.raises(SlidemixError, match="itself a tuned run"):
        slidemix.tune(features.input, features.table, label="diagnosis", base=run.path, out=tmp_path / "again")
    with pytest.raises(SlidemixError, match="mean pooling has no query"):
        slidemix.tune(features.input, features.table, label="diagnosis", model="mean", out=tmp_path / "mean")


@pytest.mark.parametrize("prefix", ["", "model."])
def test_feather_weights_load_as_a_base(features, tmp_path, prefix):
    shapes = {"patch_embed.0": (512, 8), "global_attn.attention_c": (1, 384)}
    shapes |= {f"global_attn.attention_{branch}.0": (384, 512) for branch in "ab"}
    layers = {name: torch.nn.Linear(inputs, outputs) for name, (outputs, inputs) in shapes.items()}
    state = {
        f"{prefix}{name}.{key}": value for name, layer in layers.items() for key, value in layer.state_dict().items()
    }
    save_file(state, tmp_path / "model.safetensors")
    options = {"label": "diagnosis", "base": tmp_path / "model.safetensors", "seeds": 1, "epochs": 1, "folds": 2}
    run = slidemix.tune(features.input, features.table[:24], out=tmp_path / "run", **options)

    bag = torch.randn(9, 8)
    project, c, a, b = layers.values()
    h = project(bag).relu()
    expected = c(a(h).tanh() * b(h).sigmoid()).softmax(0).T @ h
    control = slidemix.load(run.path / "control")
    assert_close(control.learner(control.record.folds[0].members[0]).model([bag]).pooled.embedding, expected)
    assert run.metrics["parameters"]["trainable"] == 384 + 1 + 513 * 2

    save_file(state | {f"{prefix}patch_embed.0.weight": torch.ones(512, 1024)}, tmp_path / "model.safetensors")
    with pytest.raises(SlidemixError, match="it takes 1024 features"):
        slidemix.tune(features.input, features.table, out=tmp_path / "other", **options)
