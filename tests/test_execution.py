"""Work on other processes gives what it gives here."""

import operator
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import slidemix
from slidemix.core.execution import cluster, hardware, pool
from slidemix.core.execution.cluster import ray_needs
from slidemix.core.execution.config import MachineConfig
from slidemix.core.execution.pool import Pool
from slidemix.core.execution.processor import instruction_sets
from slidemix.core.files import files_in
from slidemix.extending import AGGREGATORS, LEARNERS, READERS

from generated import QUICK, read_features
from ray_nodes import GB, logged, loopback_cluster, stopped_midway

pytestmark = pytest.mark.usefixtures("no_figures", "no_reports")


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """tests/plugin, installed by pip into a folder that this process and those that it starts will search."""
    folder = tmp_path_factory.mktemp("plugin")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check", "--quiet"]
    source = Path(__file__).parent / "plugin"
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder, source], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        for registry in (AGGREGATORS, LEARNERS, READERS):  # as in a new process, which has not looked for plug-ins yet
            len(registry)
            patch.delitem(vars(registry), "_installed")
        yield


@pytest.fixture(scope="module")
def nodes(plugin):
    """A head and a second node, which alone has much memory. The last test kills it."""
    with loopback_cluster() as nodes:
        nodes.second = nodes.add(memory=8 * GB)
        yield nodes


@pytest.fixture(params=["processes", "ray"])
def elsewhere(request):
    return {"ray": request.getfixturevalue("nodes").address} if request.param == "ray" else {"workers": 2}


def test_results_equal_the_local_ones(plugin, slides, tiny, tmp_path, elsewhere):
    """One slide comes in the plug-in's own format."""
    shutil.copytree(slides.input, tmp_path / "slides", ignore=shutil.ignore_patterns("s0-5.*"))
    with (tmp_path / "slides" / "s0-5.scan").open("wb") as file:
        np.save(file, tifffile.imread(slides.input / "s0-5.tiff"))
    slidemix.embed(tmp_path / "slides", out=tmp_path / "f", tile_px=64, **tiny, **elsewhere)
    assert np.array_equal(
        read_features(tmp_path / "f" / "s0-5.h5"), read_features(slides.run.path / "features" / "s0-5.h5")
    )
    options = QUICK | elsewhere | {"epochs": 25}
    run = slidemix.train(tmp_path / "f", slides.table, label="diagnosis", out=tmp_path / "run", **options)
    assert run.predictions.equals(slides.run.predictions)


def test_a_plug_ins_models_train_elsewhere_from_the_command_line(plugin, features, cli, tmp_path, elsewhere):
    features.table.to_csv(tmp_path / "t.csv", index=False)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (QUICK | elsewhere).items()]
    flags += ["--label=diagnosis", "--model=nearest-mean", "--model=moa-norm", f"--out={tmp_path / 'c'}"]
    assert cli("compare", features.input, tmp_path / "t.csv", *flags)[0] == 0
    for name in ("nearest-mean", "moa-norm"):
        run = tmp_path / "c" / "runs" / "diagnosis" / name
        assert slidemix.load(run).metrics["targets"]["diagnosis"]["pooled"]["auroc"]["value"] > 0.8
        assert cli("explain", run, features.input / "P01-0.h5", "--out", tmp_path / name)[0] == 0
    assert "nearest-mean" in cli("list")[1]


def test_what_a_piece_asks_of_a_cluster():
    head, plain, gpu = {"memory": 900}, {"CPU": 32, "memory": 64}, {"CPU": 24, "GPU": 4, "memory": 50}
    assert ray_needs([head, plain, gpu], "auto", 10) == {"num_gpus": 1, "num_cpus": 6, "memory": 10}
    assert ray_needs([head, plain, gpu], "cpu", 16) == {"num_gpus": 0, "num_cpus": 8, "memory": 16}
    assert ray_needs([plain], "auto", 1)["num_cpus"] == 1 and ray_needs([plain], "auto", 99)["memory"] == 64


@pytest.mark.parametrize(
    ("state", "is_light", "workers"),
    [
        ("Default, 80000 MiB", True, 8),
        ("Default, 12000 MiB", True, 4),
        ("Default, 80000 MiB", False, 2),
        ("Default, [N/A]", True, 2),
        ("Exclusive_Process, 80000 MiB", True, 2),
    ],
)
def test_light_work_shares_gpus_that_have_room(monkeypatch, tmp_path, state, is_light, workers):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'Default, 80000 MiB'; echo '{state}'")
    tool.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(hardware, "_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(pool, "cores", lambda: 16)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    config = MachineConfig(precision="float32")
    assert Pool.choose(config, 45, worth_starting=True, is_light=is_light).workers == workers


@pytest.mark.skipif(not hasattr(torch.cpu, "get_capabilities"), reason="this torch does not list the instructions")
def test_the_instruction_sets_are_those_that_torch_finds():
    names = {"avx2", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16"}
    assert instruction_sets() & names == set(filter(torch.cpu.get_capabilities().get, names))


def test_ray_missing_gets_advice(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(slidemix.SlidemixError, match="pip install ray"):
        list(Pool(1, 0, MachineConfig(ray="auto")).map([int]))


def test_ray_is_never_started_for_the_user():
    with pytest.raises(slidemix.SlidemixError, match="does not start one"):
        list(Pool(1, 0, MachineConfig(ray="local")).map([int]))


def test_a_killed_process_is_reported():
    with pytest.raises(slidemix.SlidemixError, match="Finished work is kept"):
        list(Pool(2, 0, MachineConfig()).map([lambda: os.kill(os.getpid(), signal.SIGKILL)]))


def test_a_screen_on_ray_equals_the_local_one(nodes, features, tmp_path):
    table = features.table.assign(noise=np.random.default_rng(0).normal(size=36).repeat(2))
    screen = partial(slidemix.screen, features.input, table, label=["diagnosis", "noise"])
    with logged(tmp_path / "log") as log:
        assert screen(out=tmp_path / "ray", ray=nodes.address).equals(screen(out=tmp_path / "here"))
    assert {function for function, *_ in log.attempts("done")} == {"_read_share", "_examine"}
    with pytest.raises(slidemix.SlidemixError, match="only with --ray"):
        screen(out=tmp_path / "here", workers=2)


class OnArrival:
    """A piece that does something when a node unpacks it, to make that node differ from this process."""

    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


def test_a_node_that_lacks_something_is_refused(nodes, tmp_path, monkeypatch):
    on_ray = Pool(1, 0, MachineConfig(ray=nodes.address)).map
    (slide := tmp_path / "slide.tiff").touch()
    (out := tmp_path / "out").mkdir()
    with pytest.raises(slidemix.SlidemixError, match=f"does not share {slide} with"):
        list(on_ray([OnArrival(os.remove, slide)], inputs=[[slide]]))
    with pytest.raises(slidemix.SlidemixError, match=f"does not share {out} with"):
        list(on_ray([OnArrival(shutil.rmtree, out)], out=out))
    with pytest.raises(slidemix.SlidemixError, match=r"cannot load this work .*our_own_models"):
        list(on_ray([OnArrival(import_module, "our_own_models")]))
    monkeypatch.setattr(cluster, "_software", lambda: {"the plug-in scans"})
    with pytest.raises(slidemix.SlidemixError, match="lacks the plug-in scans"):
        list(on_ray([int]))


def test_a_node_takes_relative_paths_and_arrays_as_this_process_does(nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on_ray = Pool(1, 0, MachineConfig(ray=nodes.address)).map
    assert list(on_ray([Path("drawings").absolute])) == [tmp_path / "drawings"]
    [doubled] = on_ray([partial(operator.imul, np.ones(3), 2)])
    assert doubled.tolist() == [2, 2, 2] and doubled.flags.writeable


def test_a_lost_node_loses_nothing_and_is_not_waited_for(nodes, slides, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.1)
    with cluster.connected(MachineConfig(ray=nodes.address)) as before:
        with logged(tmp_path / "log", nodes.second) as log, stopped_midway(nodes, nodes.second, log, "_embed"):
            slidemix.embed(slides.input, out=tmp_path / "f", tile_px=64, ray=nodes.address, **tiny)
        assert log.interrupted[0] in log.done(nodes.cluster.head_node)
        local = slides.run.path / "features"
        assert files_in(tmp_path / "f") == files_in(local)
        for path in local.glob("*.h5"):
            assert np.array_equal(read_features(path), read_features(tmp_path / "f" / path.name))

        with pytest.raises(slidemix.SlidemixError, match=r"No node .* memory: 6.0 GB\)\. Finished work is kept"):
            list(before.map([int], 6 * GB, None, ()))
    assert f"({nodes.second.node_id[:8]}) is lost" in capsys.readouterr().err
