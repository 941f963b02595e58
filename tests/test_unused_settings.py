"""A setting is used or refused: by every command, from every place where it can be given."""

import inspect

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import slidemix
from slidemix import SlidemixError
from slidemix.cli import app
from slidemix.core.errors import unknown
from slidemix.core.registry import AGGREGATORS
from slidemix.extending import LEARNERS
from slidemix.learners.closed_form.linear import LinearProbe
from slidemix.models.catalogue import build
from slidemix.models.config import ModelConfig
from slidemix.settings.commands import COMMANDS, Settings, given_to, options_of, resolve
from slidemix.settings.unused import unused_by_network
from slidemix.training.comparing.comparison import Comparison

from generated import cell_cohort, feature_cohort, write_bag
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

EVERY_SETTING = {name for command in COMMANDS for name, _, _ in options_of(command)} | set(Settings.flat_fields())
PROBE = {"label": "diagnosis", "model": "linear-probe", "folds": 2, "seeds": 1}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort") / "f"
    table = feature_cohort(folder, 24)
    return folder, table.assign(size=np.random.default_rng(0).normal(size=len(table)).round(3))


@pytest.fixture(scope="module")
@without_reports()
def run(cohort):
    return slidemix.train(*cohort, out=cohort[0].parent / "run", **PROBE)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_every_setting_that_is_not_its_own(command, program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, taken = getattr(slidemix, command), {name for name, _, _ in options_of(command)}
    parameters = {n: p for n, p in inspect.signature(function).parameters.items() if p.kind != p.VAR_POSITIONAL}
    required = {name: "absent" for name, parameter in parameters.items() if parameter.default is parameter.empty}
    config = tmp_path / "settings.toml"
    assert all(given_to(command, {name: "1"}) == {name: "1"} for name in taken - {"config"})
    for name in sorted(EVERY_SETTING - parameters.keys()):
        word = name.rstrip("_")
        refusal = f"(would not use|has settled) {word}\\."
        with pytest.raises(SlidemixError, match=refusal):
            function(**required, **{name: "1"})
        if "config" in taken:
            config.write_text(f"{word} = '1'")
            with pytest.raises(SlidemixError, match=refusal):
                function(**required, config=config)
        if command in program.commands:
            with pytest.raises(SlidemixError, match=refusal):
                program.main([command, f"--{word.replace('_', '-')}", "1"], standalone_mode=False)
    assert set(tmp_path.iterdir()) <= {config}


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("train", "base encoder stain tile_px gate tuning clusters kind"),
        ("report", "coverage overwrite"),
        ("view", "workers ray overwrite"),
        ("explore", "workers epochs"),
        ("embed", "label unit folds"),
    ],
)
def test_settings_that_a_command_has_no_use_for_are_not_its_own(command, names):
    assert set(names.split()).isdisjoint(name for name, _, _ in options_of(command))


def test_one_file_serves_check_and_run():
    assert [name for name, _, _ in options_of("check")] == [name for name, _, _ in options_of("run")]


@pytest.mark.parametrize(
    "model", [*AGGREGATORS, "moa-abmil", "moa-ilra", "moa-max+mean", "ensemble-max", "concat-mean"]
)
def test_a_shape_is_refused_exactly_where_it_leaves_the_network_as_it_was(model):
    def shapes(config):
        with torch.device("meta"):
            return [(name, p.shape, p.requires_grad) for name, p in build(config, 8, 2).named_parameters()]

    plain = ModelConfig(model=model, width=16)
    others = {"width": 32, "attention_width": 8, "embedding_width": 8, "peaks": True, "rank": 8, "experts": 3}
    for name, value in (others | {"router": "mlp", "shared_projection": True, "frozen_experts": 1}).items():
        changed = plain.replace(**{name: value})
        assert (name in unused_by_network(changed)) == (shapes(changed) == shapes(plain)), name


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.1},
        {"experts": 2},
        {"patience": None},
        {"model": "abmil", "top_k": 1},
        {"model": "mean", "patience": None, "least_gain": 0.1},
        {"tile_px": 64},
        {"weights": "weights.pt"},
        {"runtime": "torch"},
        {"atlas": "atlas"},
        {"whole_slides": True},
        {"fold_column": "fold", "folds": 10},
        {"label": "size", "task": "regression", "coverage": 0.8},
    ],
    ids=str,
)
def test_what_the_model_or_the_input_would_not_use_is_refused(cohort, tmp_path, options):
    with pytest.raises(SlidemixError, match=f"^{[*options][-1]} would have no effect"):
        slidemix.run(*cohort, out=tmp_path / "out", **(PROBE | options))
    assert not (tmp_path / "out").exists()


def test_a_file_is_held_to_the_same_rule_and_a_switch_left_off_asks_for_nothing(cohort, tmp_path):
    (config := tmp_path / "c.toml").write_text("stain = 'macenko'")
    assert "holds features already" in slidemix.check(*cohort, config=config, **PROBE).refusals[0]
    assert not slidemix.check(*cohort, save_tiles=False, encoder=None, epochs=None, **PROBE).refusals


def test_one_vector_for_each_case_trains_no_network(cohort, tmp_path):
    for i, path in enumerate(sorted(cohort[0].glob("*.h5"))):
        write_bag(tmp_path / "f" / path.name, np.random.default_rng(i).normal(size=(1, 8)))
    with pytest.raises(SlidemixError, match="epochs would have no effect: with one vector"):
        slidemix.train(tmp_path / "f", cohort[1], label="diagnosis", epochs=3, out=tmp_path / "out")


def test_cells_are_not_cut(tmp_path):
    cell_cohort(tmp_path / "cells", 2)
    for options in ({"mpp": 1}, {"tissue": "all"}, {"slide_mpp": 0.25}, {"sheet": "A"}):
        with pytest.raises(SlidemixError, match="would have no effect"):
            slidemix.embed(tmp_path / "cells", out=tmp_path / "out", **options)


@pytest.mark.parametrize("options", [{"label": "y"}, {"patient": "p"}, {"event": "died"}], ids=str)
def test_a_saved_run_refuses_what_its_new_cases_do_not_need(run, cohort, tmp_path, options):
    with pytest.raises(SlidemixError, match="would have no effect"):
        slidemix.predict(run, cohort[0], out=tmp_path, **options)
    with pytest.raises(SlidemixError, match="would have no effect"):
        slidemix.explain(run, **options)


def test_a_base_has_settled_its_shape(run, cohort, tmp_path):
    for options in ({"width": 64}, {"standardise": False}, {"tuning": "head-only", "gate": "none"}, {"token_tiles": 4}):
        with pytest.raises(SlidemixError, match=f"^{[*options][-1]} would have no effect"):
            slidemix.tune(*cohort, label="diagnosis", base=run.path, out=tmp_path, **options)


@pytest.mark.usefixtures("no_reports")
def test_no_patience_trains_every_epoch(cohort, tmp_path, monkeypatch):
    (config := tmp_path / "c.toml").write_text("patience = 'none'")
    assert resolve({"config": config}).training.patience is None
    assert resolve({"config": config, "patience": 3}).training.patience == 3
    options = {"model": "mean", "width": 16, "epochs": 14, "least_steps": 1, "learning_rate": 1e-9, "patience": None}
    run = slidemix.train(*cohort, out=tmp_path / "run", **(PROBE | options))
    assert run.table("history.csv")["epoch"].nunique() == 14

    asked = []
    monkeypatch.setattr(slidemix, "demo", lambda _, **options: asked.append(resolve(options).training.patience))
    for word in ("none", "4"):
        CliRunner().invoke(app, ["demo", "--patience", word])
    assert asked == [None, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"encoder": ["resnet18", "dinov2-small"]}}, "trained on the given features"),
        ({"grid": {"stain": ["none", "macenko"]}}, "trained on the given features"),
        ({"grid": {"clusters": [4, 8]}}, "`compare` would not use clusters"),
        ({"grid": {"workers": [1, 2]}}, "all arms must share"),
        ({"grid": {"model": ["linear-probe"], "experts": [2, 4]}}, "experts would have no effect"),
        ({"grid": {"model": ["linear-probe"], "learning_rate": [0.1, 1]}}, "learning_rate would have no effect"),
        ({"grid": {"gate": ["none", "global"]}}, "not tuned"),
        ({"grid": {"token_budget": [100, 200]}}, "cannot differ"),
        ({"model": ["kernel", "linear-probe"], "epochs": 3}, "^epochs would have no effect"),
        ({"model": ["abmil", "mean"], "base": "run"}, "not tuned"),
        ({"epochs": 3, "grid": {"epochs": [1, 2]}}, "every arm sets its own"),
        ({"model": ["moa-abmil"], "arm": [{"experts": 4}]}, "cannot differ"),
        ({"model": ["moa-max+max"], "arm": [{"model": "moa-max", "experts": 2}]}, "cannot differ"),
        ({"model": ["abmil"], "arm": [{"model": "abmil", "peaks": False}]}, "cannot differ"),
        (
            {"model": ["abmil", "max"], "cohort": [{"features": "f", "table": "t", "label": "y", "stain": "x"}]},
            "not use",
        ),
    ],
    ids=str,
)
def test_a_comparison_that_could_show_nothing_is_refused(cohort, tmp_path, options, message):
    with pytest.raises(SlidemixError, match=message):
        slidemix.compare(*cohort, label="diagnosis", out=tmp_path / "out", **options)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_shared_setting_needs_only_one_arm_that_uses_it():
    options = {"label": "y", "model": ["linear-probe", "abmil", "tuned-abmil"], "epochs": 3, "gate": "none"}
    assert len(Comparison.of({"": "f"}, "t.csv", options).arms) == 3


def test_a_plugin_that_ignores_a_setting_is_not_said_to_have_been_measured(cohort, tmp_path):
    LEARNERS["ours"] = LinearProbe
    grid = {"model": ["ours"], "learning_rate": [0.1, 1.0]}
    result = slidemix.compare(*cohort, label="diagnosis", folds=2, seeds=1, grid=grid, out=tmp_path)
    assert result.query("headline")["verdict"].tolist() == ["baseline", "identical predictions"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("prevalence", None), ("specificity", None), ("patiance", "patience"), ("lable", "label"), ("sed", "seed")],
)
def test_only_near_misses_are_suggested(typed, meant):
    message = str(unknown("setting", typed, ["patience", "sensitivity", "label", "seed", "precision"]))
    assert f"Did you mean {meant!r}?" in message if meant else "Did you mean" not in message


@pytest.mark.parametrize("options", [{"workers": 2}, {"runtime": "torch"}, {"save_tiles": True}], ids=str)
def test_new_features_are_not_embedded(run, cohort, tmp_path, options):
    with pytest.raises(SlidemixError, match="holds features already"):
        slidemix.predict(run, cohort[0], out=tmp_path / "out", **options)


def test_a_grid_may_pass_through_the_baseline(cohort, tmp_path):
    options = {"label": "diagnosis", "epochs": 1, "folds": 2, "seeds": 1, "model": ["mean"], "out": tmp_path}
    result = slidemix.compare(*cohort, grid={"model": ["mean"], "width": [16, 128]}, **options)
    identical = result.loc[result["verdict"] == "identical predictions", "model"]
    assert set(identical) == {"mean width=128"}
    with pytest.raises(SlidemixError, match="same model"):
        slidemix.compare(*cohort, grid={"model": ["mean"], "width": [16, 16.0]}, **options)


def test_a_pixel_size_for_features_needs_something_to_place(features, tmp_path):
    with pytest.raises(SlidemixError, match="slide_mpp would have no effect"):
        slidemix.train(features.input, features.table, label="diagnosis", slide_mpp=0.5, out=tmp_path)
    with pytest.raises(SlidemixError, match="slide_mpp would have no effect"):
        slidemix.predict(features.run, features.input, slide_mpp=0.5, out=tmp_path)
