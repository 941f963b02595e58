"""`predict --watch`. Most tests call for each look themselves, on a clock that they turn."""

import os
import shutil
import threading
import time
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from pydicom import uid
from test_readers import write_dicom

import slidemix
from slidemix import SlidemixError
from slidemix.inference import intake
from slidemix.inference.new_cases import load_planned
from slidemix.workflows.watch import Watch

from generated import cell, feature_cohort, slide_cohort, tissue, write_bag

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def watching(tmp_path, monkeypatch, no_reports):
    """Run a script against a watch of `in`. It is given a function that lets some seconds pass and returns the log."""
    (tmp_path / "in").mkdir()
    clock = SimpleNamespace(now=0.0)
    for module in ("workflows.watch", "io.arrivals"):
        monkeypatch.setattr(f"slidemix.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))

    def start(run, script, **options):
        def scripted(delivery, root, table, _):
            watch = Watch(delivery, root, table)

            def after(seconds):
                watch.poll()
                clock.now += seconds
                watch.poll()
                log = tmp_path / "out" / "prediction_log.csv"
                return list(pd.read_csv(log)["id"]) if log.exists() else []

            script(after)

        monkeypatch.setattr("slidemix.api.predict.watch", scripted)
        return slidemix.predict(run, tmp_path / "in", out=tmp_path / "out", watch=True, **options)

    return start


def failed(tmp_path):
    return sorted(pd.read_csv(tmp_path / "out" / "inputs.csv").query("status == 'failed'")["id"])


def test_bad_files_give_no_call_stop_nothing_and_are_tried_again(features, watching, tmp_path):
    def script(after):
        write_bag(tmp_path / "whole.h5", np.ones((50, 8)))
        content = (tmp_path / "whole.h5").read_bytes()
        (tmp_path / "in" / "A.h5").write_bytes(content[: len(content) // 2])
        (tmp_path / "in" / "notes.txt").write_text("")
        assert after(2) == [] and failed(tmp_path) == ["A"]
        write_bag(tmp_path / "in" / "wide.h5", np.ones((5, 9)))
        write_bag(tmp_path / "in" / "=formula.h5", np.ones((5, 8)))
        write_bag(tmp_path / "in" / "2026" / "B.h5", np.zeros((5, 8)) + 0.5)
        assert after(0.5) == [] and after(1) == ["B"] and failed(tmp_path) == ["=formula", "A", "wide"]
        (tmp_path / "in" / "A.h5").write_bytes(content)
        assert after(2) == ["B", "A"] and failed(tmp_path) == ["=formula", "wide"]
        write_bag(tmp_path / "in" / "2026" / "B.h5", np.zeros((6, 8)) + 0.2)
        assert after(2) == ["B", "A", "B"]
        shutil.rmtree(tmp_path / "in" / "2026")
        assert after(20) == ["B", "A", "B"]

    assert list(watching(features.run, script).predictions["id"]) == ["A", "B"]


def test_a_patients_folder_waits_until_it_is_still_and_is_always_read_whole(cells, watching, tmp_path):
    def script(after):
        (folder := tmp_path / "in" / "N1" / "smear").mkdir(parents=True)
        for i in range(4):
            cell(8000 + i).save(folder / f"{i}.png")
            assert after(6) == []
        assert after(6) == ["N1"] and "from 4 cells" in (page := tmp_path / "out/case-pages/N1.html").read_text()
        cell(8010).save(folder.parent / "late.png")
        assert after(11) == ["N1", "N1"] and "from 5 cells" in page.read_text()
        (folder / "0.png").unlink()
        assert after(11) == ["N1"] * 3 and "from 4 cells" in page.read_text()

    watching(cells.run, script)


def test_a_slide_is_not_called_while_it_is_written(slides, watching, tmp_path):
    def script(after):
        slide_cohort(tmp_path / "scans", 2, seed=1)
        content = (tmp_path / "scans" / "s1-1.tiff").read_bytes()
        shutil.copy(tmp_path / "scans" / "s1-0.tiff", tmp_path / "in")
        for share in (0.1, 0.6, 0.9):
            (tmp_path / "in" / "s1-1.tiff").write_bytes(content[: int(share * len(content))])
            assert after(2) == ["s1-0"] and failed(tmp_path) == ["s1-1"]
        (tmp_path / "in" / "s1-1.tiff").write_bytes(content)
        assert after(2) == ["s1-0", "s1-1"] and not failed(tmp_path)

    assert list(watching(slides.run, script).predictions["predicted"]) == ["neg", "pos"]


def test_features_that_can_be_read_before_they_are_whole(features, watching, tmp_path):
    def script(after):
        bag, folder = np.random.default_rng(0).normal(size=(40, 8)), tmp_path / "in"
        np.save(folder / "reserved.npy", bag * (np.arange(40) < 20)[:, None])
        write_bag(folder / "placeless.h5", bag + 1, np.zeros((40, 2), int))
        write_bag(folder / "locked.h5", bag + 2)
        (folder / "locked.h5.lock").touch()
        for batch in np.split(bag + 3, 2):
            with h5py.File(folder / "batches.h5", "a") as file:
                stored = file.get("features") or file.create_dataset("features", (0, 8), "f4", maxshape=(None, 8))
                stored.resize(len(stored) + 20, 0)
                stored[-20:] = batch
            assert after(5) == [] and failed(tmp_path) == ["locked", "placeless", "reserved"]
        assert after(6) == ["batches"] and "from 40 " in (tmp_path / "out/case-pages/batches.html").read_text()
        np.save(folder / "reserved.npy", bag)
        (folder / "locked.h5.lock").unlink()
        assert after(2) == ["batches", "locked", "reserved"] and failed(tmp_path) == ["placeless"]

    watching(features.run, script)


def test_a_file_that_is_written_over_costs_its_case_only_that_file(features, watching, tmp_path, monkeypatch):
    table = feature_cohort(tmp_path / "in", 2, slides=2, seed=7, prefix="N")[:3]

    def appending(*arguments, **options):
        monkeypatch.setattr(intake, "load_planned", load_planned)
        with (tmp_path / "in" / "N00-1.h5").open("ab") as file:
            file.write(b"more")
        return load_planned(*arguments, **options)

    def script(after):
        after(2)
        write_bag(tmp_path / "in" / "N00-1.h5", np.zeros((5, 8)))
        write_bag(tmp_path / "in" / "N01-0.h5", np.ones((5, 9)))
        after(2)
        assert list(pd.read_csv(tmp_path / "out" / "predictions.csv")["id"]) == ["N00"]
        assert failed(tmp_path) == ["N00-1", "N01-0"]
        write_bag(tmp_path / "in" / "N00-1.h5", np.ones((5, 8)))
        after(2)
        write_bag(tmp_path / "in" / "N00-1.h5", np.ones((6, 8)))
        monkeypatch.setattr(intake, "load_planned", appending)
        after(2)
        after(2)

    log = pd.read_csv(watching(features.run, script, table=table).path / "prediction_log.csv").query("id == 'N00'")
    assert list(log["files"]) == ["N00-0;N00-1", "N00-0"] * 2 + ["N00-0;N00-1"]


def test_reserved_slides_wait_and_a_dicom_series_is_one_case(slides, watching, tmp_path):
    def script(after):
        pixels, raw = tissue(200, 256), (np.ndarray.tobytes, uid.ExplicitVRLittleEndian)
        scale = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
        tifffile.imwrite(whole := tmp_path / "in" / "whole.tif", pixels, tile=(128, 128), **scale)  # padded with zeros
        content = whole.read_bytes()
        whole.with_name("half.tif").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
        (series := tmp_path / "in" / "series").mkdir()
        write_dicom(series / "a.dcm", [pixels := tissue(256, 256, seed=1)], *raw)
        assert after(11) == ["a", "whole"] and failed(tmp_path) == ["half"]
        write_dicom(series / "b.dcm", [pixels[::2, ::2]], *raw, mpp=1)
        after(11)

    assert list(watching(slides.run, script).predictions["id"]) == ["series", "whole"]


def test_a_folder_that_comes_whole_is_taken_at_once(cells, watching, tmp_path, monkeypatch):
    checks = []
    monkeypatch.setattr("slidemix.encoders.runtimes.choosing._agreement", lambda *_: checks.append(1) or 1)

    def script(after):
        for number, (name, age) in enumerate({"N1": None, "N2": 60, "N3": 2}.items()):
            (folder := tmp_path / name).mkdir()
            cell(8000 + number).save(folder / "0.png")
            for path in (folder / "0.png", folder) if age else ():  # as rsync leaves them
                os.utime(path, (time.time() - age,) * 2)
            time.sleep(0.03)  # longer than a tick of the file system's clock
            folder.rename(tmp_path / "in" / name)
        assert after(1.5) == ["N1", "N2"] and after(9) == ["N1", "N2", "N3"]

    watching(cells.run, script)
    assert len(checks) <= 1  # the encoder's precision is not checked again for each arrival


def test_a_table_that_gains_rows_and_labels(features, watching, tmp_path):
    table = feature_cohort(tmp_path / "in", 3, seed=7, prefix="N")
    table[:2].assign(diagnosis="").to_csv(path := tmp_path / "t.csv", index=False)

    def script(after):
        assert after(2) == ["N00", "N01"]
        table.assign(diagnosis="typo").to_csv(path, index=False)
        assert after(2) == ["N00", "N01"]
        path.write_text("")
        assert after(2) == ["N00", "N01"]
        table.to_csv(path, index=False)
        assert after(2) == ["N00", "N01", "N02"]
        table.loc[1, "diagnosis"] = "neg"
        table.to_csv(path, index=False)
        assert after(2) == ["N00", "N01", "N02"]

    results = watching(features.run, script, table=path)
    assert list(results.predictions["label"]) == list(table["diagnosis"]) and set(results.inputs["status"]) == {"used"}


def test_a_watch_from_python_keeps_its_folder_and_ends_with_a_report(features, tmp_path):
    write_bag(tmp_path / "in" / "A.h5", np.ones((5, 8)))
    stop, arguments = threading.Event(), (features.run, tmp_path / "in")
    options = {"out": tmp_path / "out", "watch": True, "settle": 0.05, "stop": stop}
    (thread := threading.Thread(target=slidemix.predict, args=arguments, kwargs=options)).start()
    try:
        while thread.is_alive() and not (tmp_path / "out" / "predictions.csv").exists():
            time.sleep(0.05)
        with pytest.raises(SlidemixError, match="--watch` is writing"):
            slidemix.predict(*arguments, out=tmp_path / "out")
    finally:
        stop.set()
        thread.join()
    assert (tmp_path / "out" / "report.html").exists()
    assert len(slidemix.predict(*arguments, out=tmp_path / "out").predictions) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"settle": 2}, "no --watch"), ({"watch": True}, "not a folder"), ({"stop": threading.Event()}, "ends a watch")],
)
def test_settings_that_would_do_nothing_are_refused(features, tmp_path, options, message):
    with pytest.raises(SlidemixError, match=message):
        slidemix.predict(features.run, features.input / "P01-0.h5", out=tmp_path / "out", **options)
