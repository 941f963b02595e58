import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import pytest

import slidemix

from forked import Command
from generated import QUICK, feature_cohort, slide_cohort, write_bag

pytestmark = pytest.mark.usefixtures("no_figures")

COMMANDS = ["demo", "run", "check", "embed", "train", "tune", "compare", "predict", "explain", "report", "view", "list"]


@pytest.fixture
def training(tmp_path, quick_config):
    feature_cohort(tmp_path / "f").to_csv(tmp_path / "t.csv", index=False)
    return "train", tmp_path / "f", tmp_path / "t.csv", "--label", "diagnosis", "--config", quick_config


def test_help_does_not_import_torch_or_pandas():
    script = f"""
import sys
from typer.testing import CliRunner
from slidemix.cli import app
assert all(CliRunner().invoke(app, [*command, "--help"]).exit_code == 0 for command in [[], *zip({COMMANDS})])
print("torch" in sys.modules or "pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
    assert all(callable(getattr(slidemix, name)) for name in COMMANDS[:-1])


def test_list(cli):
    status, said = cli("list")
    assert status == 0 and all(
        word in said for word in ("midnight", "3072", "MIT", "gated", "transmil", "ct-mil-paper")
    )


def test_flags_win_over_the_file_and_earlier_work_is_safe(cli, training, tmp_path):
    command = *training, "--out", tmp_path / "run", "--model", "abmil"
    status, said = cli(*command, "--epochs", 2)
    assert status == 0 and "AUROC" in said and f"Report: {tmp_path / 'run' / 'report.html'}" in said
    settings = slidemix.load(tmp_path / "run").record.settings
    assert (settings["epochs"], settings["width"], settings["standardise"]) == (2, 16, True)
    before = (tmp_path / "run" / "predictions.csv").read_bytes()

    assert "Training 0 models; 3 are done" in cli(*command, "--epochs", 2)[1]
    refusals = [cli(*command, "--epochs", 3)]
    write_bag(tmp_path / "f" / "P00.h5", [[1] * 8])
    refusals.append(cli(*command, "--epochs", 2))
    assert all(status == 2 and "--overwrite" in said for status, said in refusals)
    assert (tmp_path / "run" / "predictions.csv").read_bytes() == before
    assert "Training 2 models." in cli(*command, "--epochs", 2, "--folds", 2, "--overwrite")[1]
    assert len(list(tmp_path.glob("run/models/*"))) == 4

    assert cli("predict", tmp_path / "run", tmp_path / "f", "--out", tmp_path / "run")[0] == 2
    assert cli("explain", tmp_path / "run", tmp_path / "f" / "P01.h5")[0] == cli("report", tmp_path / "run")[0] == 0
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "report.html").write_text("mine")
    assert (
        cli(*training, "--out", tmp_path / "thesis", "--overwrite")[0] == 2
        and (tmp_path / "thesis" / "report.html").read_text() == "mine"
    )


def test_a_failed_slide_gives_status_3_and_check_foretells_it(cli, slides, tiny, tmp_path, quick_config):
    table = slide_cohort(tmp_path / "s", 7)
    (tmp_path / "s" / "s0-6.tiff").write_text("torn")
    table.assign(site="A").to_csv(tmp_path / "t.csv", index=False)
    common = tmp_path / "s", tmp_path / "t.csv", "--label", "diagnosis", "--tile-px", 64, "--config", quick_config
    status, said = cli("check", *common, "--encoder", "resnet18")
    assert status == 3 and "6 used, 0 skipped, 1 failed" in said and "About 72 tiles" in said
    assert ["pos", "A", "0.50", "3"] in [line.split() for line in said.splitlines()]
    status, said = cli("check", *common, "--folds", 4)
    assert status == 2 and "Would be refused" in said and "fewer patients than the 4 folds" in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick.toml", "s", "t.csv"]
    status, said = cli(
        "run", *common, "--encoder", tiny["encoder"], "--weights", tiny["weights"], "--out", tmp_path / "run"
    )
    assert status == 3 and slidemix.load(tmp_path / "run").failed[["id", "row"]].to_numpy().tolist() == [["s0-6", "8"]]


def test_check_on_features_and_cells(features, cells, tmp_path):
    assert slidemix.check(features.input, features.table, label="diagnosis").counts["files"].tolist() == [36, 36]
    assert "144 cell images" in str(slidemix.check(cells.input))
    shutil.copytree(features.input, tmp_path / "f")
    write_bag(tmp_path / "f" / "P00-0.h5", [[float("nan")] * 8])
    checked = slidemix.check(tmp_path / "f")
    assert checked.refusals and "1 failed: it holds NaN" in str(checked)


def wait_for(folder, pattern, child):
    while not list(folder.glob(pattern)):
        assert child.is_alive(), child.outcome()
        time.sleep(0.005)


def test_killed_interrupted_and_doubled_runs_end_as_an_unbroken_one(slides, tiny, tmp_path, quick_config, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    slides.table.to_csv(tmp_path / "t.csv", index=False)
    command = "run", slides.input, tmp_path / "t.csv", "--label", "diagnosis", "--out", tmp_path / "run"
    command += "--tile-px", 64, "--encoder", tiny["encoder"], "--weights", tiny["weights"]
    command += "--config", quick_config, "--epochs", 25, "--workers", 1

    wait_for(tmp_path, "run/features/*.h5", killed := Command(command, tmp_path))
    killed.kill()
    assert killed.outcome()[0] == -signal.SIGKILL
    wait_for(tmp_path, "run/models/r0-f1-m0.safetensors", interrupted := Command(command, tmp_path))
    os.kill(interrupted.pid, signal.SIGINT)
    status, said = interrupted.outcome()
    assert status == 130 and "the same command resumes" in said and "Traceback" not in said, said
    both = [Command(command, tmp_path), Command(command, tmp_path)]
    assert [child.outcome()[0] for child in both] == [0, 0]
    assert (tmp_path / "run" / "predictions.csv").read_bytes() == (slides.run.path / "predictions.csv").read_bytes()
    assert not list(tmp_path.rglob("*.partial"))


INTERRUPTED_LIBRARY = """
import contextlib, signal, slidemix.cli

def library():
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    raise ValueError

signal.signal(signal.SIGINT, signal.default_int_handler)
slidemix.cli.app = library
try:
    slidemix.cli.main()
finally:
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""


def test_ctrl_c_that_a_library_turns_into_an_error_is_still_a_stop():
    # In a process of its own, since the libraries that other tests have started would receive the signal too.
    child = subprocess.run([sys.executable, "-c", INTERRUPTED_LIBRARY], capture_output=True, text=True)
    assert child.returncode == 130 and "the same command resumes" in child.stdout + child.stderr


@pytest.mark.figures
def test_demo_runs_the_whole_pipeline(tmp_path, tiny):
    run = slidemix.demo(tmp_path / "demo", patients=6, **(QUICK | tiny))
    assert len(run.predictions) == 6 and len(list(run.path.glob("explanations/*/heatmap*.png"))) == 7


def test_the_version_is_the_installed_one(cli):
    assert cli("--version") == (0, f"slidemix {version('slidemix')}\n")


def test_an_argument_given_as_a_flag_is_explained(cli, tmp_path):
    status, said = cli("explore", tmp_path, "--table", "labels.csv", "--out", tmp_path / "atlas")
    assert status == 2 and "takes its table as an argument" in said


def test_a_repeated_list_loses_none_of_its_values(cli, tmp_path):
    table = feature_cohort(tmp_path / "f", 12)
    table.assign(age=50 + table.index % 5, sex=table.index % 3, stage=table.index // 4).to_csv(tmp_path / "t.csv")
    command = "check", tmp_path / "f", tmp_path / "t.csv", "--label", "diagnosis"
    status, said = cli(*command, "--clinical", "age,sex", "--clinical", "stage")
    assert status == 0 and all(f"{column} (" in said for column in ("age", "sex", "stage"))
