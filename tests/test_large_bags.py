"""Training on a bounded sample of each large bag, and predicting from all of it."""

import re
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import slidemix
from slidemix import progress
from slidemix.bags import bags as bag_files
from slidemix.bags import inspection
from slidemix.bags.batch import BagBatch
from slidemix.bags.sampling import KEPT_INSTANCES, bag_samples, farthest_points, sample_instances
from slidemix.bags.working_set import WorkingSetWriter
from slidemix.core.execution.hardware import Hardware
from slidemix.io.discovery import discover_inputs
from slidemix.learners.neural import batches, inference
from slidemix.learners.neural.augmentation import BagAugmentation
from slidemix.models.mixture import Mixture
from slidemix.settings.commands import resolve

from generated import QUICK, network, write_bag
from quick import for_model

pytestmark = pytest.mark.usefixtures("no_figures")


def working_set(folder, arrays):
    for i, x in enumerate(arrays):
        write_bag(folder / f"{i}.h5", x)
    writer = WorkingSetWriter(folder)
    return writer.finish(
        [bag_files.Bag([inspection.inspect(source, writer).file]) for source in discover_inputs(folder).inputs]
    )


def test_farthest_points_are_the_textbooks():
    points = np.random.default_rng(0).normal(size=(400, 5))
    expected, distances = [], cdist(points, points.mean(0, keepdims=True))[:, 0]
    for _ in range(100):
        expected.append(distances.argmax())
        distances = np.minimum(distances, cdist(points, points[expected[-1:]])[:, 0])
    assert farthest_points(points, 100).tolist() == expected


@given(st.integers(1, 3000), st.booleans())
def test_a_sample_is_bounded_in_order_and_free_of_repeats(size, all_alike):
    kept, ranks = sample_instances(np.random.default_rng(size).normal(size=(size, 4)) * (not all_alike))
    assert len(kept) == len(ranks) == min(size, KEPT_INSTANCES) and (np.diff(kept) > 0).all()


def test_every_step_sees_the_one_odd_tile_and_papers_recipes_see_all(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 16))[rng.integers(20, size=5000)] + 0.1 * rng.normal(size=(5000, 16))
    x[1234] = 2.5
    held, seen = working_set(tmp_path, [x]), {}
    for recipe in ("default", "moa-paper", "ct-mil-paper"):
        config = resolve({"recipe": recipe}).training
        bags = batches.TrainingBags(held, [0], torch.device("cpu"), whole=not config.step_instances)
        steps = [bags.batch([0], BagAugmentation.draw(bags, [0], 16, config, rng).kept).x for _ in range(5)]
        assert all((step == 2.5).all(1).any() for step in steps)
        seen[recipe] = {len(step) for step in steps}
    assert seen == {"default": {192}, "moa-paper": {5000}, "ct-mil-paper": {5000}}


@pytest.mark.parametrize(("offset", "unit", "dtype"), [(0, 1, "half"), (1e4, 1, "float"), (0, 1e6, "float")])
def test_the_working_set_is_in_half_precision_only_where_that_is_harmless(tmp_path, offset, unit, dtype):
    x = (offset + unit * np.random.default_rng(0).normal(size=(2000, 4))).astype(np.float32)
    held = working_set(tmp_path, [x])
    assert held.kept(0).x.dtype == getattr(torch, dtype)
    assert cdist(held.kept(0).x, x).min(1).max() < 0.01 * unit
    assert held.means[0] == pytest.approx(x.mean(0, dtype=float), abs=1e-4 * unit)
    assert held.variances[0] == pytest.approx(x.var(0, dtype=float), rel=1e-4)


def test_bags_held_on_the_device_give_the_same_batches(tmp_path, monkeypatch):
    held = working_set(tmp_path, [np.random.default_rng(n).normal(size=(n, 4)) for n in (3, 1000, 40)])
    kept = {1: np.array([0, 5, 700]), 2: np.array([39])}
    resident = batches.TrainingBags(held, [2, 0, 1], torch.device("cpu"), whole=False).batch([1, 0, 2], kept)
    monkeypatch.setattr(batches, "GATHERED_BYTES", 0)
    mapped = batches.TrainingBags(held, [2, 0, 1], torch.device("cpu"), whole=False).batch([1, 0, 2], kept)
    assert resident.lengths == mapped.lengths == (3, 3, 1) and torch.equal(resident.x, mapped.x)


def shared_mixture(peaks=True):
    model = slidemix.build_model("moa-abmil", 6, 3, width=16, attention_width=8, peaks=peaks, shared_projection=True)
    model.adapt_to(torch.full((6,), 500.0), torch.rand(6) + 0.5, standardise=True)
    return model.eval()


@pytest.mark.parametrize("lengths", [(5, 1, 9), (6, 6, 6)])
@pytest.mark.parametrize("peaks", [False, True])
def test_the_fused_mixture_equals_experts_that_each_have_a_copy_of_its_projection(lengths, peaks):
    fused, plain = (
        shared_mixture(peaks),
        slidemix.build_model("moa-abmil", 6, 3, width=16, attention_width=8, peaks=peaks),
    )
    plain.eval().load_state_dict(fused.state_dict(), strict=False)
    assert type(plain.aggregator) is Mixture
    for part in (*plain.aggregator.experts, plain.aggregator.router):
        part.project[0] = deepcopy(fused.stem)
    bags = [500 + torch.randn(length, 6) for length in lengths]
    ours, theirs = fused(bags).logits, torch.cat([plain([bag]).logits for bag in bags])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    (ours.square().sum() + theirs.square().sum()).backward()
    copies = [part.project[0].weight.grad for part in (*plain.aggregator.experts, plain.aggregator.router)]
    torch.testing.assert_close(fused.stem.weight.grad, sum(g for g in copies if g is not None), atol=1e-4, rtol=1e-3)


def test_half_precision_keeps_features_that_lie_far_from_zero():
    model, bag = shared_mixture(), BagBatch.pack([500 + torch.randn(3000, 6)])
    exact, half = (inference.predict(model, bag, Hardware(dtype=dtype)) for dtype in (torch.float32, torch.bfloat16))
    assert half.logits == pytest.approx(exact.logits, abs=0.02)


def test_evidence_taken_after_the_shared_projection_is_that_of_the_features():
    model, x = shared_mixture(), (500 + torch.randn(30, 6)).requires_grad_()
    slopes = [torch.autograd.grad(logit, x, retain_graph=True)[0] for logit in model([x]).logits[0]]
    expected = torch.stack([((x - 500) * slope).sum(1) for slope in slopes], dim=1).detach().numpy()
    scores = inference.score_instances(model, BagBatch.pack([x.detach()]), Hardware())
    assert scores.evidence == pytest.approx(expected, abs=1e-4)


def test_running_out_of_memory_in_prediction_halves_the_batch_or_is_explained():
    model, bags = shared_mixture(), BagBatch.pack([500 + torch.randn(4, 6) for _ in range(5)])
    expected, room = inference.predict(model, bags, Hardware()).logits, SimpleNamespace(instances=8)

    def fill(_, arguments):
        if sum(arguments[0].lengths) > room.instances:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(fill)
    assert inference.predict(model, bags, Hardware()).logits == pytest.approx(expected, abs=1e-5)
    room.instances = 3
    for use in (inference.predict, inference.score_instances):
        with pytest.raises(slidemix.SlidemixError, match="A bag of 4 instances does not fit"):
            use(model, bags.select([0]), Hardware())


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """Every bag has odd tiles. In half of them, two of 1,500 are of one kind."""
    folder, rng = tmp_path_factory.mktemp("lesions"), np.random.default_rng(0)
    tissues, lesion = rng.normal(size=(8, 24)), 1.2 * rng.normal(size=24)
    for i in range(60):
        centres = tissues[rng.choice(8, 1500, p=rng.dirichlet(np.ones(8)))]
        centres[:6] = 1.2 * rng.normal(size=(6, 24))
        centres[[700, 701]] = lesion if i % 2 else centres[[700, 701]]
        write_bag(folder / "f" / f"s{i}.h5", centres + 0.4 * rng.normal(size=centres.shape))
    table = pd.DataFrame({"slide": [f"s{i}" for i in range(60)], "y": np.arange(60) % 2})
    reads = Counter()
    with pytest.MonkeyPatch.context() as patch:
        for module in (bag_files, inspection):
            patch.setattr(module, "read_file", lambda p, read=module.read_file: reads.update([p.stem]) or read(p))
        run = slidemix.train(folder / "f", table, label="y", out=folder / "run", workers=1, **QUICK)
    return SimpleNamespace(input=folder / "f", table=table, run=run, reads=reads)


def test_a_lesion_of_two_tiles_is_found_and_pointed_at(lesions):
    predictions = lesions.run.predictions
    assert roc_auc_score(predictions["label"], predictions["p_1"]) > 0.95
    assert {lesions.run.instances(f"s{i}")["evidence_1"].idxmax() for i in (1, 3, 5, 7)} <= {700, 701}


def test_a_study_reads_each_file_twice(lesions):
    explained = {path.name for path in lesions.run.path.glob("explanations/*")}
    assert {count for name, count in lesions.reads.items() if name not in explained} == {2}
    assert max(lesions.reads.values()) <= 3


@pytest.mark.parametrize("model", ["moa-abmil", "dsmil"])
def test_held_out_predictions_come_from_whole_bags(lesions, tmp_path, model):
    options = QUICK | {"model": model, "epochs": 1, "folds": 2, "precision": "float32"}
    run = slidemix.train(lesions.input, lesions.table[:12], label="y", out=tmp_path, **for_model(options))
    fold = run.record.folds[0]
    bag = replace(bag_files.read_bag(run.bag(fold.test[0])), names=None)
    logits = network(run, fold.members[0])(bag).logits.detach().numpy()
    expected = run.fold_prediction(0, [logits], bag_samples(bag)).estimates[0][0, 1]
    assert bag.lengths == (1500,) and run.predictions["p_1"][fold.test[0]] == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("no_reports")
def test_a_stack_on_large_bags_can_be_tuned(lesions, tmp_path):
    for i, bag in enumerate(np.random.default_rng(1).normal(size=(12, 1500, 24))):
        write_bag(tmp_path / "f" / f"n{i}.h5", bag)
    table = pd.DataFrame({"slide": [f"n{i}" for i in range(12)], "y": np.arange(12) % 2})
    options = {"base": lesions.run.path, "epochs": 1, "seeds": 1, "folds": 2, "workers": 1}
    tuned = slidemix.tune(tmp_path / "f", table, label="y", out=tmp_path / "tuned", **options)
    member = tuned.record.folds[0].members[0]
    assert torch.equal(network(tuned, member).stem.weight, network(lesions.run, member).stem.weight)


def test_check_estimates_more_for_more_work(lesions):
    def estimate(**options):
        said = str(slidemix.check(lesions.input, lesions.table, label="y", **options))
        return float(re.search(r"and ([\d.]+) GB of memory", said)[1])

    assert 0.5 < estimate(workers=1) < estimate(workers=8) < 12


def test_one_bar_covers_the_stages_by_their_expected_time(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", -1)
    with progress.in_stages("The study", {"First": 30, "Second": 10}):
        for stage in ("First", "Second"):
            list(progress.counted(range(2), stage, "things"))
    assert re.findall(r"The study: (\d+)%, \S+ left", capsys.readouterr().err) == ["38", "75", "88", "100"]
