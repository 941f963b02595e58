"""Fixtures import the large libraries themselves, so that xdist starts its workers without first loading them."""

import gc
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from hypothesis import settings

import slidemix
from slidemix.core import registry

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
gc.set_threshold(50_000)  # as the command line does


def pytest_collection_finish():
    gc.freeze()  # or each collection would go through all that the tests import


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Only tests that are marked `figures` render them. So do the module's fixtures that they are the first to use."""
    from blank_figures import blank_figures

    with nullcontext() if item.get_closest_marker("figures") else blank_figures():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """These tensors are too small to share out."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.default_generator.manual_seed(0)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Predictions are dated `clock.now`, so that two of them can be compared whole."""
    clock = SimpleNamespace(now="2026-03-02T09:00:00+00:00")
    monkeypatch.setattr("slidemix.inference.prediction.now", lambda: clock.now)
    return clock


@pytest.fixture(autouse=True)
def registries_as_they_were():
    before = registry.assignments()
    yield
    registry.adopt(before)


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    """Compiled encoders stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def weights_on_offer(monkeypatch):
    """`check` is told, without the network, that any weights can be downloaded."""
    monkeypatch.setattr("slidemix.encoders.hub._size_on_hub", lambda spec, _: spec.megabytes * 10**6)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SLIDEMIX_DATA"):
        pytest.skip("needs the real data: set SLIDEMIX_DATA to its folder")
    return Path(os.environ["SLIDEMIX_DATA"]).absolute()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for a small encoder with random weights, in timm's published layout."""
    import timm
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    shape = {"img_size": 32, "embed_dim": 16, "depth": 1, "num_heads": 2, "patch_size": 8}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=3, global_pool="avg", **shape)
    save_file(model.state_dict(), folder / "model.safetensors")
    preprocessing = {"input_size": [3, 32, 32], "interpolation": "bilinear", "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": "vit_tiny_patch16_224", "global_pool": "avg", "model_args": shape}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": preprocessing}))
    return {"encoder": "generated/tiny", "weights": folder}


def _trained(folder, make, command, **options):
    from blank_figures import blank_figures

    from generated import QUICK

    table = make(folder / "input")
    with blank_figures():
        run = command(folder / "input", table, label="diagnosis", out=folder / "run", **(QUICK | options))
    return SimpleNamespace(input=folder / "input", table=table, run=run)


@pytest.fixture(scope="session")
def features(tmp_path_factory):
    """A mixture trained on 36 patients with two feature files each. Tests must not change it."""
    from generated import feature_cohort

    folder = tmp_path_factory.mktemp("features")
    return _trained(
        folder, lambda path: feature_cohort(path, 36, slides=2), slidemix.train, seeds=2, fold_column="fold"
    )


@pytest.fixture(scope="session")
def slides(tmp_path_factory, tiny):
    from generated import slide_cohort

    return _trained(tmp_path_factory.mktemp("slides"), slide_cohort, slidemix.run, tile_px=64, epochs=25, **tiny)


@pytest.fixture(scope="session")
def cells(tmp_path_factory, tiny):
    from generated import cell_cohort

    return _trained(tmp_path_factory.mktemp("cells"), cell_cohort, slidemix.run, epochs=25, **tiny)


@pytest.fixture
def no_figures(monkeypatch, request):
    """Reports without their figures, and cases with empty heatmaps. Even building these takes long in a small run."""
    from slidemix.inference.explanations import pictures
    from slidemix.reporting import notebook, report  # noqa: F401  (a notebook keeps its figures)
    from slidemix.reporting.blocks import Plot

    if request.node.get_closest_marker("figures"):
        return
    monkeypatch.setattr(pictures, "_heatmaps", lambda *_: pictures.Sheet(1, 1))
    whole = report.blocks_of
    monkeypatch.setattr(
        report, "blocks_of", lambda content: [block for block in whole(content) if not isinstance(block, Plot)]
    )


@pytest.fixture
def no_reports():
    from quick import without_reports

    with without_reports():
        yield


@pytest.fixture(scope="session")
def program():
    """The commands with all their flags, which typer would build again for each call."""
    from slidemix.cli import app

    return typer.main.get_command(app)


@pytest.fixture
def cli(program, capsys, monkeypatch):
    """Run the command line in this process: the exit status, and all that it printed."""
    from slidemix.cli import main

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["slidemix", *map(str, arguments)])
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr("slidemix.cli.app", program)
            for command in program.commands.values():  # a call adds the flags of plug-ins
                patch.setattr(command, "params", list(command.params))
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return call


@pytest.fixture
def process():
    """Start the command line as a process of its own."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "slidemix", *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield start
    for child in started:
        child.kill()
        child.wait()
        child.stdout.close()


@pytest.fixture(scope="session")
def browser():
    """One Chromium for all tests. They share nothing in it, since `visit` gives each a context of its own."""
    from playwright.sync_api import sync_playwright

    builds = "chromium-headless-shell", "chromium", "chromium-browser"  # the first takes a third of the others' work
    if not (chromium := next(filter(None, map(shutil.which, builds)), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        no_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # or it emulates one, which no page needs
        yield playwright.chromium.launch(executable_path=chromium, args=no_gpu)


@pytest.fixture
def visit(browser):
    """Open a page in a new tab, and fail on any error, dialog or request that leaves it."""
    window, problems = browser.new_context(viewport={"width": 1200, "height": 800}), []

    def open_page(url, expected=()):
        def complain(text):
            problems.extend([] if any(part in text for part in expected) else [text])

        page, home = window.new_page(), url.partition("#")[0]
        page.on("console", lambda message: message.type in ("error", "warning") and complain(message.text))
        page.on("pageerror", lambda error: complain(error.stack))
        page.on("dialog", lambda dialog: (complain(f"{dialog.type} {dialog.message}"), dialog.accept()))
        elsewhere = re.compile(f"^(?!{re.escape(home)})")
        page.route(elsewhere, lambda route: (complain(route.request.url), route.abort()))
        page.goto(url)
        return page

    yield open_page
    window.close()
    assert problems == []


@pytest.fixture
def quick_config(tmp_path):
    from generated import QUICK

    path = tmp_path / "quick.toml"
    path.write_text("".join(f"{name} = {value}\n" for name, value in QUICK.items()))
    return path
