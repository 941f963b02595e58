"""A plug-in's settings are typed, stored, fingerprinted, refused where unused, and varied by grids."""

import numpy as np
import pytest
import torch

import slidemix
from slidemix import SlidemixError
from slidemix.extending import AGGREGATORS, LEARNERS, Aggregator, PluginSettings, Pooled, option
from slidemix.learners.closed_form.linear import LinearProbe
from slidemix.settings.commands import resolve
from slidemix.settings.unused import unused_by_tuning

from generated import feature_cohort

pytestmark = pytest.mark.usefixtures("no_reports")

QUICK = {"label": "diagnosis", "folds": 2, "seeds": 1}


class Narrow(Aggregator):
    class Settings(PluginSettings):
        hidden_units: int = option(3, "Hidden units.", gt=0)
        with_bias: bool = True
        scales: list[int] = option([1], "A list.")

    def __init__(self, in_features, outputs, shape):
        super().__init__()
        settings = self.Settings.of(shape)
        self.width = settings.hidden_units
        self.project = torch.nn.Linear(in_features, self.width, bias=settings.with_bias)

    def forward(self, bags, scores=False):
        hidden = self.project(bags.x)
        weights = bags.softmax(hidden.norm(dim=1))
        return Pooled(weights @ hidden, weights.sum(0) if scores else None)


class Noisy(LinearProbe):
    class Settings(PluginSettings):
        noise: float = option(0.0, "How much noise to add to the logits.", ge=0)

    def predict(self, bags):
        outputs = super().predict(bags)
        noise = self.Settings.of(self.spec.config).noise * np.sin(1e4 * outputs.logits)
        return type(outputs)(outputs.logits + noise, outputs.embeddings)


@pytest.fixture(autouse=True)
def plugins():
    AGGREGATORS["narrow"], LEARNERS["noisy"] = Narrow, Noisy


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    home = tmp_path_factory.mktemp("cohort")
    feature_cohort(home / "f", 40, signal=12).to_csv(home / "t.csv", index=False)
    return home / "f", home / "t.csv"


def test_flags_reach_the_model_and_are_stored_with_it(cohort, tmp_path, cli):
    command = "train", *cohort, "--label", "diagnosis", "--model", "narrow", "--folds", 2, "--seeds", 1, "--epochs", 1
    command += "--scales", 2, "--scales", 4
    assert cli(*command, "--hidden-units", 5, "--no-with-bias", "--out", tmp_path)[0] == 0
    run = slidemix.load(tmp_path)
    layer = run.learner(run.record.folds[0].members[0]).model.aggregator.project
    assert (layer.out_features, layer.bias, run.record.settings["hidden_units"]) == (5, None, 5)
    assert run.record.settings["scales"] == [2, 4]
    status, said = cli(*command, "--hidden-units=6", "--no-with-bias", "--out", tmp_path)
    assert status == 2 and "--overwrite" in said
    assert (
        "The run has settled hidden_units" in cli("predict", tmp_path, cohort[0], "--hidden-units", 6, "--out", "x")[1]
    )
    assert (
        "hidden_units = 5" in unused_by_tuning(resolve({"base": tmp_path, "hidden_units": 6}), "joint")["hidden_units"]
    )
    assert "Hidden units." in cli("list")[1]


def test_a_grid_varies_a_setting(cohort, tmp_path):
    grid = {"model": ["noisy"], "noise": [0, 1000]}
    result = slidemix.compare(*cohort, model="linear-probe", grid=grid, out=tmp_path, **QUICK)
    assert result.query("headline")["verdict"].tolist() == ["baseline", "identical predictions", "worse"]
    with pytest.raises(SlidemixError, match="the same model with the same settings"):
        slidemix.compare(*cohort, model="noisy", arm=[{"model": "noisy", "noise": 0}], out=tmp_path, **QUICK)
    with pytest.raises(SlidemixError, match="noise would have no effect"):
        slidemix.compare(*cohort, grid={"model": ["noisy", "kernel"], "noise": [1]}, out=tmp_path, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "linear-probe", "noise": 1}, "noise would have no effect: linear-probe has no such setting"),
        ({"model": "abmil", "hidden_units": 4}, "hidden_units would have no effect"),
        ({"model": "noisy", "hidden_units": 4}, "hidden_units would have no effect"),
        ({"model": "moa-narrow+abmil", "hidden_units": 0}, "hidden_units cannot be 0"),
        ({"model": "noisy", "noise": "loud"}, "noise cannot be 'loud'"),
        ({"model": "noisy", "nois": 1}, "Did you mean 'noise'"),
    ],
)
def test_refusals(cohort, tmp_path, options, message):
    with pytest.raises(SlidemixError, match=message):
        slidemix.train(*cohort, out=tmp_path / "out", **QUICK | options)


def test_build_model_takes_them_and_built_in_models_have_none():
    assert slidemix.build_model("narrow", 8, 2, hidden_units=7).aggregator.width == 7
    assert not resolve({"model": "abmil", "hidden_units": 7}).network.model_extra
    with pytest.raises(SlidemixError, match="no such setting"):
        slidemix.build_model("abmil", 8, 2, hidden_units=7)


@pytest.mark.parametrize(
    ("name", "default", "message"),
    [("epochs", 1, "slidemix's setting"), ("hidden_units", 4, "different defaults"), ("depth", ..., "no default")],
)
def test_faulty_declarations_are_refused(name, default, message):
    settings = type("Settings", (PluginSettings,), {"__annotations__": {name: int}, name: default})
    AGGREGATORS["other"] = type("Other", (Narrow,), {"Settings": settings})
    with pytest.raises(SlidemixError, match=message):
        resolve({"model": "moa-narrow+other"})
