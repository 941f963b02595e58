"""Results made by a plug-in last only as long as its code."""

import importlib
import sys
from dataclasses import replace
from types import ModuleType

import cloudpickle
import numpy as np
import pytest
import timm
from safetensors.torch import save_file

import slidemix
from slidemix import SlidemixError
from slidemix.core.plugin_code import code_fingerprint
from slidemix.extending import AGGREGATORS, ENCODERS, LEARNERS, READERS, EncoderSpec, Preprocessing

from generated import cell_cohort, feature_cohort, read_features, tissue
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

LEARNER = """
from slidemix.learners.closed_form.linear import LinearProbe
from slidemix.extending import Outputs
SCALE = {value}
def scaled(logits):
    return logits * SCALE
class Plugin(LinearProbe):
    def predict(self, bags):
        outputs = super().predict(bags)
        return Outputs(scaled(outputs.logits), outputs.embeddings)
"""
AGGREGATOR = """
import torch
from slidemix.extending import Aggregator, Pooled
class Plugin(Aggregator):
    def __init__(self, in_features, outputs, shape):
        super().__init__()
        self.width, self.project = 4, torch.nn.Linear(in_features, 4)
    def forward(self, bags, scores=False):
        weights = bags.softmax({value} * bags.x[:, 0])
        return Pooled(weights @ self.project(bags.x), weights.sum(0) if scores else None)
"""
READER = """
import numpy as np
from PIL import Image
from slidemix.extending import Slide
class Plugin(Slide):
    suffixes, downsamples, mpp = (".rgb",), (1.0,), (0.5, 0.5)
    def __init__(self, path):
        self.pixels, self.level0_size = np.fromfile(path, np.uint8).reshape(128, 128, 3), (128, 128)
    def read_level(self, x, y, level, size):
        return Image.fromarray(self.pixels[..., ::{value}].copy()).crop((x, y, x + size[0], y + size[1]))
    def close(self):
        pass
"""


def in_a_notebook(source, value):
    """Return the class that a cell defines. It has no file."""
    module = ModuleType("__main__")
    exec(source.format(value=value), vars(module))
    return module.Plugin


@pytest.mark.parametrize(
    ("registry", "source", "options"),
    [(LEARNERS, LEARNER, {"model": "ours"}), (AGGREGATORS, AGGREGATOR, {"model": "moa-ours+max", "epochs": 1})],
    ids=["learner", "aggregator"],
)
def test_a_changed_model_is_trained_again(tmp_path, registry, source, options):
    table = feature_cohort(tmp_path / "f", 16)

    def trained(value, out, **more):
        registry["ours"] = in_a_notebook(source, value)
        settings = {"label": "diagnosis", "folds": 2, "seeds": 1, "workers": 1} | options | more
        run = slidemix.train(tmp_path / "f", table, out=tmp_path / out, **settings)
        return run.predictions["p_pos"].tolist(), [
            path.stat().st_mtime_ns for path in run.path.glob("models/*-m0.safetensors")
        ]

    old, written = trained(1, "run")
    with without_reports():
        assert trained(1, "run") == (old, written)
        with pytest.raises(SlidemixError, match="--overwrite"):
            trained(-1, "run")
        new, rewritten = trained(-1, "run", overwrite=True)
        assert new == trained(-1, "fresh")[0] != old and set(rewritten).isdisjoint(written)


def test_a_changed_reader_embeds_again(tmp_path, tiny):
    np.asarray(tissue(128, 128), np.uint8).tofile(tmp_path / "a.rgb")

    def embedded(value, out):
        READERS["ours"] = in_a_notebook(READER, value)
        slidemix.embed(tmp_path / "a.rgb", out=tmp_path / out, tile_px=64, tissue="all", **tiny)
        return read_features(path := tmp_path / out / "a.h5").tolist(), path.stat().st_mtime_ns

    old = embedded(1, "features")
    assert embedded(1, "features") == old
    assert embedded(-1, "features")[0] == embedded(-1, "fresh")[0] != old[0]


def test_a_changed_encoder_is_not_mixed_with_its_old_features(tmp_path):
    cell_cohort(tmp_path / "cells", 2)
    shape = {"img_size": 32, "embed_dim": 16, "depth": 1, "num_heads": 2, "patch_size": 8}
    network = timm.create_model("vit_tiny_patch16_224", num_classes=0, **shape)
    save_file({name: 20 * value for name, value in network.state_dict().items()}, tmp_path / "w.safetensors")
    spec = EncoderSpec("lab/vit", "vit_tiny_patch16_224", 16, "ours", 1, 0.1, Preprocessing(resize_px=32, input_px=32))

    def embedded(heads, out, **more):
        ENCODERS["ours"] = replace(spec, arguments=shape | {"num_heads": heads})
        slidemix.embed(
            tmp_path / "cells", out=tmp_path / out, encoder="ours", weights=tmp_path / "w.safetensors", **more
        )
        return read_features(min((tmp_path / out).glob("*.h5"))).tolist()

    old = embedded(2, "features")
    assert embedded(2, "features") == old
    with pytest.raises(SlidemixError, match="encoder_definition"):
        embedded(4, "features")
    assert embedded(4, "features", overwrite=True) == embedded(4, "fresh") != old


@pytest.mark.parametrize("source", [LEARNER, AGGREGATOR, READER], ids=["learner", "aggregator", "reader"])
def test_a_comment_or_a_journey_to_a_worker_changes_nothing(source):
    before = code_fingerprint(plugin := in_a_notebook(source, 1))
    assert code_fingerprint(in_a_notebook("# a note\n" + source, 1)) == before
    assert code_fingerprint(cloudpickle.loads(cloudpickle.dumps(plugin))) == before


def test_a_variable_that_is_named_like_an_attribute_changes_nothing():
    later = LEARNER + "logits = predict = [{value}]"
    assert code_fingerprint(in_a_notebook(later, 1)) == code_fingerprint(in_a_notebook(LEARNER, 1))


def test_a_module_that_a_package_imports_late_counts(tmp_path, monkeypatch):
    (package := tmp_path / "late_lab").mkdir()
    (package / "__init__.py").write_text("def build():\n    from late_lab.rate import RATE\n    return RATE\n")
    (package / "rate.py").write_text("RATE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    before = code_fingerprint(build := importlib.import_module("late_lab").build)
    (package / "rate.py").write_text("RATE = 2")
    after = code_fingerprint(build)
    del sys.modules["late_lab"]
    assert after != before
