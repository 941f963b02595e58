"""Tuning a ViT encoder's CLS token: the token against the encoder's own blocks, and the run that holds it."""

import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from torch.testing import assert_close

import slidemix
from slidemix import SlidemixError
from slidemix.bags.bags import Bag, read_bag
from slidemix.bags.batch import BagBatch
from slidemix.bags.sampling import bag_samples
from slidemix.encoders.catalogue import EncoderSpec, Preprocessing
from slidemix.encoders.loaders import Network
from slidemix.training.encoder_tuning import steps as encoder_tuning
from slidemix.training.encoder_tuning.tiles import chosen_instances
from slidemix.training.encoder_tuning.tokens import Token, TokenNetwork, read_shifts
from slidemix.training.encoder_tuning.trainer import TokenTrainer

from generated import QUICK, cell_cohort, read_features
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

TIMM = {"img_size": 32, "embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 8, "num_classes": 0}
OTHERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
OTHERS |= {"image_size": 32, "patch_size": 8}
VITS = {
    "vit_tiny_patch16_224": {},
    "vit_small_patch14_reg4_dinov2": {"qk_norm": True},
    "vit_base_patch16_clip_224": {},
    "vit_small_patch16_dinov3": {},
    "vit": {},
    "dinov2": {"use_swiglu_ffn": True},
    "dinov2_with_registers": {"num_register_tokens": 3},
    "dinov3_vit": {"num_register_tokens": 2},
    "clip_vision_model": {},
}


def network(name, readout="cls", **arguments):
    if is_timm := timm.is_model(name):
        body = timm.create_model(name, **(TIMM | arguments))
    else:
        body = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **(OTHERS | arguments)))
    for weights in body.parameters():  # a new network's attention is even, and its layer scales are tiny
        torch.nn.init.normal_(weights, 1 if weights.ndim == 1 else 0, 0.3)
    spec = EncoderSpec(name, name if is_timm else None, 16, "", 0, 0, Preprocessing(resize_px=32, input_px=32), readout)
    return Network(spec, body).eval().requires_grad_(False)


@pytest.mark.parametrize("name", VITS)
def test_an_untuned_token_is_the_encoders_own(name):
    frozen, pixels = network(name, "cls+mean", **VITS[name]), torch.randint(256, (3, 32, 32, 3))
    tuned = TokenNetwork(name, frozen)
    features, memory = tuned.frozen_pass(pixels)
    closed = Token(tuned.shape, "per-head")().expand(3, 1, -1)
    assert torch.equal(features, frozen(pixels))
    assert_close(tuned.outputs(memory, closed)[:, 0], features[:, :16], atol=1e-4, rtol=1e-4)
    assert_close(tuned.shifts(memory, closed), torch.zeros(3, 1, 16), atol=1e-5, rtol=0)


def test_a_tuned_token_is_an_added_row_that_reads_the_others_and_that_none_reads():
    frozen, pixels = network("vit_small_patch14_reg4_dinov2"), torch.randint(256, (3, 32, 32, 3))
    tuned, body = TokenNetwork("", frozen), frozen.body
    token = Token(tuned.shape, "per-head")
    for values in token.parameters():
        values.data += torch.randn_like(values) / 2
    x = body._pos_embed(body.patch_embed(((pixels - frozen.mean) / frozen.std).permute(0, 3, 1, 2)))
    x = torch.cat([x, x[:, :1] + x[0, 0].square().mean().sqrt() * token.offset], 1)
    for block, gamma, beta in zip(body.blocks, token.gamma.view(2, 2, 1), token.beta.view(2, 2, 1), strict=True):
        q, k, v = block.attn.qkv(block.norm1(x)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        logits = q @ k.mT / 8**0.5
        logits[:, :, -1, :-1] = gamma * logits[:, :, -1, :-1].clone() + beta
        logits[:, :, :-1, -1] = logits[:, :, -1, 0] = -torch.inf
        x = x + block.ls1(block.attn.proj((logits.softmax(-1) @ v).transpose(1, 2).flatten(2)))
        x = x + block.ls2(block.mlp(block.norm2(x)))
    features, memory = tuned.frozen_pass(pixels)
    given, expected = features + tuned.shifts(memory, token().expand(3, 1, -1))[:, 0], body.norm(x)[:, -1]
    assert_close(given, expected, atol=1e-4, rtol=1e-4)
    slopes = [torch.autograd.grad(embedding.square().sum(), [*token.parameters()]) for embedding in (given, expected)]
    assert_close(*slopes, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("siglip_vision_model", {}),
        ("beit", {"use_relative_position_bias": True}),
        ("cait_xxs24_224", {}),
        ("resnet", {"hidden_sizes": [8], "depths": [1]}),
    ],
)
def test_what_has_no_plain_cls_token_is_refused(name, arguments):
    with pytest.raises(SlidemixError, match="not a plain ViT"):
        TokenNetwork(name, network(name, **arguments))


def test_a_rare_instance_is_among_those_tuned_on():
    x = np.random.default_rng(0).normal(size=(500, 16))
    x[123] += 6
    chosen = chosen_instances(x, 8)
    assert 123 in chosen and len(set(chosen)) == 8
    assert chosen_instances(x[:2], 8).tolist() == [0, 1] and len(chosen_instances(x, 1)) == 1


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("tuned")
    table = cell_cohort(folder / "cells", 12).assign(fold=np.arange(12) // 2 % 2, age=np.arange(40, 52))
    (folder / "cells" / "Patient 1" / "0.png").write_bytes(b"damaged")
    options = QUICK | tiny | {"tuning": "encoder", "label": "diagnosis", "fold_column": "fold", "seeds": 2}
    options |= {"folds": 2, "epochs": 3, "token_epochs": 2, "token_learning_rate": 0.1, "precision": "float32"}

    @without_reports()
    def tune(out, table=table, **changes):
        return slidemix.tune(folder / "cells", table, out=out, **(options | changes))

    return SimpleNamespace(cells=folder / "cells", table=table, tune=tune, run=tune(folder / "run"))


def test_each_model_has_its_own_token_and_the_encoder_stays_frozen(tuned):
    run = tuned.run
    assert len(set(run.record.features.tokens.split(","))) == 4
    for name, file in run.record.files.items():
        assert_close(read_features(file.path), read_features(run.path / "features" / f"{name}.h5"))
    control = slidemix.load(run.path / "control")
    assert run.metrics["parameters"]["trainable"] - control.metrics["parameters"]["trainable"] == 16 + 2 * 2
    audit = run.metrics["targets"]["diagnosis"]["audit"]
    assert audit["frozen encoder"]["auroc"] == control.metrics["targets"]["diagnosis"]["pooled"]["auroc"]
    page = slidemix.report(run).read_text()
    assert "the same aggregator on the frozen encoder" in page and "tuned its own CLS token" in page


def test_a_test_patient_is_scored_through_its_own_folds_tokens(tuned):
    run = tuned.run
    fold = run.record.folds[1]
    row, logits = fold.test[0], []
    [file] = run.bag(row).files
    for member in fold.members:
        learner = run.learner(member)
        shifts = read_shifts(file.path, learner.token.name)
        assert np.abs(shifts).max() > 1e-2
        logits.append(learner.model([torch.tensor(read_features(file.path) + shifts)]).logits.numpy())
    [[_, expected]] = run.fold_prediction(1, logits, bag_samples(read_bag(run.bag(row)))).estimates[0]
    assert run.predictions.set_index("id").loc[file.id, "p_pos"] == pytest.approx(expected, abs=1e-5)


def test_the_files_hold_the_features_that_a_model_was_validated_on(tuned):
    run = tuned.run
    kept = run.table("history.csv").query("chosen").set_index("member")["validation_loss"]
    targets = run.tasks.encode([case.values for case in run.record.cases])
    for fold in run.record.folds:
        for member in fold.members:
            bags = BagBatch.join([read_bag(run.bag(row)) for row in member.validation])
            logits, of_member = torch.tensor(run.learner(member).predict(bags).logits), targets[member.validation]
            loss = run.tasks.loss(logits, torch.tensor(of_member).float(), run.tasks.fit(targets[fold.pool]), True)
            tolerance = 2e-3 if torch.cuda.is_available() else 1e-4  # cuDNN convolves in TF32
            assert loss.mean().item() == pytest.approx(kept[member.name], abs=tolerance)


def test_flipping_test_labels_changes_no_prediction(tuned, tmp_path):
    table, is_tested = tuned.table.copy(), tuned.table["fold"] == 0
    table.loc[is_tested, "diagnosis"] = table["diagnosis"].map({"neg": "pos", "pos": "neg"})
    before, after = (run.predictions.set_index("id")["p_pos"] for run in (tuned.run, tuned.tune(tmp_path, table)))
    tested = table["patient"][is_tested]
    assert after[tested].equals(before[tested]) and not after.equals(before)


def test_an_interrupted_run_goes_on_from_its_last_epoch_and_others_need_overwrite(tuned, tmp_path, monkeypatch):
    step, epochs, stop_at = TokenTrainer._step, [], 1

    def watched(trainer, rows, epoch):
        if epoch == stop_at:
            raise KeyboardInterrupt
        epochs.append(epoch)
        step(trainer, rows, epoch)

    monkeypatch.setattr(TokenTrainer, "_step", watched)
    with pytest.raises(KeyboardInterrupt):
        tuned.tune(tmp_path)
    epochs, stop_at = [], None
    pd.testing.assert_frame_equal(tuned.tune(tmp_path).predictions, tuned.run.predictions)
    assert set(epochs) == {1, 2} and not list(tmp_path.glob("*.pt"))
    with pytest.raises(SlidemixError, match="--overwrite"):
        tuned.tune(tmp_path, gate="none")
    replaced = tuned.tune(tmp_path, gate="none", overwrite=True)
    assert replaced.record.features.tokens != tuned.run.record.features.tokens
    assert replaced.learner(replaced.record.folds[0].members[0]).token.gamma.eq(1).all()
    assert "own CLS token of the encoder, " in slidemix.report(replaced).read_text()


def test_a_package_embeds_with_the_tokens_and_takes_no_other_features(tuned, tiny, tmp_path):
    run, package = tuned.run, slidemix.package(tuned.run, out=tmp_path / "tuned.slidemix")
    shutil.copytree(tuned.cells / "Patient 3", tmp_path / "new" / "Patient 3")
    options = {"precision": "float32", "pages": False}
    anew = slidemix.predict(package, tmp_path / "new", out=tmp_path / "a", weights=tiny["weights"], **options)
    stored = slidemix.predict(run, run.record.files["Patient 3"].path, out=tmp_path / "b", **options)
    assert anew.predictions["p_pos"][0] == pytest.approx(stored.predictions["p_pos"][0], abs=1e-5)
    np.save(tmp_path / "unnamed.npy", read_features(run.path / "features" / "Patient 3.h5"))
    for model, given in (
        (run, run.path / "features"),
        (run, tmp_path / "unnamed.npy"),
        (run.path / "control", anew.path / "features"),
    ):
        with pytest.raises(SlidemixError, match="tuned CLS tokens"):
            slidemix.predict(model, given, out=tmp_path / "c")
    with pytest.raises(SlidemixError, match="that run's own models alone"):
        slidemix.train(run.path / "tuned-features", tuned.table, label="diagnosis", out=tmp_path / "c")


def test_a_model_refuses_a_file_that_other_tokens_have_replaced(tuned, tmp_path):
    run = tuned.run
    [file] = run.bag(0).files
    with h5py.File(shutil.copy(file.path, tmp_path / "copy.h5"), "a") as copy:
        copy.attrs["tokens"] = "a,b,c,d"
    bag = read_bag(Bag([file.model_copy(update={"path": tmp_path / "copy.h5"})]))
    with pytest.raises(SlidemixError, match="not made with this model's tuned CLS token"):
        run.learner(run.record.folds[0].members[0]).predict(bag)


def test_slides_are_cut_as_their_base_was_and_tuned_on_the_tiles_that_were_embedded(slides, tmp_path, monkeypatch):
    cut, seen = encoder_tuning.cut_tiles, []

    def checked(embedder, jobs, bags, most, out):
        places = cut(embedder, jobs, bags, most, out)
        features = np.split(embedder.encoder(np.load(out)), len(bags))
        for row, stored in zip(bags, features, strict=True):
            bag = read_bag(bags[row])
            rows = [bag.coords_and_file.tolist().index(place) for place in places[row].tolist()]
            seen.append(np.abs(stored - bag.x[rows].numpy()).max())
        return places

    monkeypatch.setattr(encoder_tuning, "cut_tiles", checked)
    options = QUICK | {"tuning": "encoder", "base": slides.run.path, "epochs": 1, "token_tiles": 4}
    run = slidemix.tune(slides.input, slides.table, label="diagnosis", out=tmp_path, **options)
    assert len(seen) == 18 and max(seen) < 0.03
    assert run.record.features.tile_px == 64 and not list(tmp_path.glob("features/*.h5"))
    assert len(run.instances("s0-1")) == 12


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoder": "resnet18", "weights": None}, "Choose a ViT"),
        ({"model": "linear-probe"}, "trains no network"),
        ({"tuning": "frozen"}, "with --tuning encoder"),
        ({"clinical": "age"}, "would not use clinical"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_work(tuned, tmp_path, changes, message):
    with pytest.raises(SlidemixError, match=message):
        tuned.tune(tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


def test_features_and_tuned_bases_are_refused(tuned, tmp_path):
    with pytest.raises(SlidemixError, match="needs the pictures"):
        slidemix.tune(tuned.run.path / "features", tuned.table, label="diagnosis", tuning="encoder", out=tmp_path)
    with pytest.raises(SlidemixError, match="token_tiles would have no effect"):
        slidemix.tune(tuned.run.path / "features", tuned.table, label="diagnosis", token_tiles=3, out=tmp_path)
    with pytest.raises(SlidemixError, match="itself a tuned run"):
        tuned.tune(tmp_path, base=tuned.run.path)
