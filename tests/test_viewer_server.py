"""What the viewer's server gives, to whom, and what it keeps."""

import http.client
import json
import shutil
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slidemix
from slidemix import SlidemixError
from slidemix.runs.reviews import Opinion, Reviews
from slidemix.viewer.verdicts import Change, merged, save_review

from generated import feature_cohort, write_bag

pytestmark = pytest.mark.usefixtures("no_figures")


def ask(viewer, path, body=None, host=None, secret=None):
    connection = http.client.HTTPConnection(*viewer.server_address)
    headers = {"Content-Type": "application/json"} | ({"Host": host} if host else {})
    address = (f"/{viewer.secret}" if secret is None else secret) + path
    connection.request("POST" if body else "GET", address, body and json.dumps(body), headers)
    response = connection.getresponse()
    content = response.read()
    return response.status, json.loads(content) if "json" in response.getheader("Content-Type") else content


def layer(case, key):
    return np.frombuffer(b64decode(next(layer["values"] for layer in case["layers"] if layer["key"] == key)), "<f4")


def test_only_holders_of_the_link_read_or_write(slides):
    change = {"seen": {}, "now": {"verdict": "agree"}}
    with slidemix.view(slides.run) as viewer:
        assert viewer.server_address[0] == "127.0.0.1" and viewer.secret in viewer.url
        paths = ["/", "/page/main.js", "/leaflet/leaflet.css", "/cases", "/cases/17", "/verdicts", "/verdicts.xlsx"]
        paths += ["/cases/0/slides/0/1/0/0.jpg", "/cases/0/slides/0/mask.png", "/cases/0/instances/11.png"]
        assert {ask(viewer, path)[0] for path in paths} == {200}
        for wrong in ("", "/" + viewer.secret[:-1], "/%C3%A9"):
            assert {ask(viewer, path, secret=wrong)[0] for path in paths} == {403}
            assert ask(viewer, "/cases/0/verdict", change, secret=wrong)[0] == 403
        hosts = ("localhost:9000", "example.test", "localhost.example.test")
        assert [ask(viewer, "/cases", host=host)[0] for host in hosts] == [200, 403, 403]
        outside = ["/cases/18", "/cases/-1", "/run.json", "/page/..%2Fserver.py", "/cases/0/instances/12.png"]
        outside += [f"/cases/0/slides/{address}.jpg" for address in ("1/0/0/0", "0/0/5/0", "0/99/0/0")]
        assert {ask(viewer, path)[0] for path in outside} == {404}
        assert ask(viewer, "/cases/0/verdict", {"seen": {}, "now": {"verdict": "maybe"}})[0] == 400
        with pytest.raises(SlidemixError, match="Choose another --port"):
            slidemix.view(slides.run, port=viewer.server_address[1])
    assert not (slides.run.path / "verdicts.jsonl").exists()


def test_predictions_are_explained_on_demand_by_the_run_that_made_them(features, tmp_path, no_reports):
    run = shutil.copytree(features.run.path, tmp_path / "run")
    table = feature_cohort(tmp_path / "new", 2, slides=2, seed=1, prefix="N")
    predicted = slidemix.predict(run, tmp_path / "new", table=table, pages=False, out=tmp_path / "predicted")
    explained = slidemix.explain(run, tmp_path / "new", table=table, out=tmp_path / "explained")
    with slidemix.view(predicted) as viewer, slidemix.view(explained) as saved:
        listed, case = ask(viewer, "/cases")[1]["cases"], ask(viewer, "/cases/1")[1]
        assert [(entry["id"], entry["label"]) for entry in listed] == [("N00", "neg"), ("N01", "pos")]
        assert dict(case["calls"][0]["probabilities"])["pos"] == predicted.predictions["p_pos"][1]
        assert layer(case, "evidence_pos") == pytest.approx(layer(ask(saved, "/cases/1")[1], "evidence_pos"), abs=1e-6)
    shutil.rmtree(run)
    with slidemix.view(predicted) as viewer:
        case = ask(viewer, "/cases/1")[1]
        assert case["said"] == "pos" and not case["layers"] and "has moved" in case["notes"][0]
    with pytest.raises(SlidemixError, match="has no cases to show"):
        slidemix.view(tmp_path / "new")
    with pytest.raises(SlidemixError, match="does not exist"):
        slidemix.view(tmp_path / "not-yet")


def test_verdicts_outlive_the_run_that_they_were_given_on(tmp_path, no_reports):
    table = feature_cohort(tmp_path / "f", ids=["007", *"abcdefghi"])
    options = {"seeds": 1, "label": "diagnosis", "model": "linear-probe", "folds": 2, "out": tmp_path / "run"}
    with slidemix.view(slidemix.train(tmp_path / "f", table, **options)) as viewer:
        said = [entry["said"] for entry in ask(viewer, "/cases")[1]["cases"]]
        ask(viewer, "/cases/0/verdict", {"seen": {}, "now": {"verdict": "agree", "note": "=SUM(A1) złośliwy"}})
        ask(viewer, "/cases/1/verdict", {"seen": {}, "now": {"verdict": "unsure"}})
        renamed = table[1:].replace({"neg": "benign", "pos": "malignant"})
        run = slidemix.train(tmp_path / "f", renamed, overwrite=True, **options)
        status, refusal = ask(viewer, "/cases/2")
        assert status == 409 and "have been replaced" in refusal["refusal"]
    write_bag(tmp_path / "f" / "i.h5", np.ones((40, 8)))
    shutil.rmtree(run.path / "explanations", ignore_errors=True)
    with slidemix.view(run) as viewer:
        ask(viewer, "/cases/0/verdict", {"seen": {"verdict": "unsure"}, "now": {"verdict": "unsure", "note": "later"}})
        sheet = openpyxl.load_workbook(BytesIO(ask(viewer, "/verdicts.xlsx")[1]))["Verdicts"]
        assert "has changed" in ask(viewer, "/cases/8")[1]["refusal"]
    header, *rows = sheet.rows
    rows = {row[0].value: {title.value: cell for title, cell in zip(header, row, strict=True)} for row in rows}
    assert (rows["007"]["note"].value, rows["007"]["note"].data_type) == ("=SUM(A1) złośliwy", "s")
    assert [rows["a"][name].value for name in ("verdict", "note", "prediction when judged")] == [
        "unsure",
        "later",
        said[1],
    ]


def test_writers_at_once_and_a_cut_line_lose_nothing(tmp_path):
    def add(note):
        save_review(tmp_path, "a", "pos", Change(seen=Opinion(), now=Opinion(note=note)))

    add("first")
    with (tmp_path / "verdicts.jsonl").open("a") as file:
        file.write('{"verdict": "ag')
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "wxyz"))
    assert sorted(Reviews(tmp_path).history[-1].note.split()) == ["first", *"wxyz"]


@given(*[st.lists(st.sampled_from("abcde")).map("\n".join)] * 3)
def test_a_note_only_loses_lines_that_its_editor_saw(seen, mine, held):
    result = merged(seen, mine, held)
    assert set(held.split()) - set(seen.split()) | set(mine.split()) - set(seen.split()) <= set(result.split())
    assert merged(seen, mine, seen) == mine


def test_a_run_of_format_1_opens(tmp_path):
    with slidemix.view(shutil.copytree(Path(__file__).parent / "formats/1/run", tmp_path / "run")) as viewer:
        for case in (ask(viewer, f"/cases/{number}")[1] for number in (0, 1)):  # explained now, and then
            assert layer(case, "attention").mean() == pytest.approx(1) and case["slides"][0]["unitUm"] == 0.5


def test_each_label_of_one_vector_cases_has_its_inputs_parts(tmp_path):
    """Age is the measurement, and says nothing of the diagnosis."""
    rng, ids = np.random.default_rng(0), [f"P{i}" for i in range(20)]
    np.savez(tmp_path / "he.npz", **{id: rng.normal(size=4) + 5 * (i % 2) for i, id in enumerate(ids)})
    age = np.arange(20) + 40
    table = pd.DataFrame(
        {"patient": ids, "diagnosis": ["neg", "pos"] * 10, "age": age, "size": age + rng.normal(size=20)}
    )
    tasks = {"label": ["diagnosis", "size"], "task": ["classification", "regression"], "clinical": "age"}
    run = slidemix.train(tmp_path / "he.npz", table, model="linear-probe", folds=2, out=tmp_path / "run", **tasks)
    with slidemix.view(run) as viewer:
        case, absent = ask(viewer, "/cases/19")[1], ask(viewer, "/cases/19?source=CD3")[0]
    assert case["isOneVector"] and not case["layers"] and not case["notes"] and absent == 404
    strongest = {
        chart["title"]: max(chart["inputs"], key=lambda part: part["logits"])["name"] for chart in case["parts"]
    }
    assert strongest == {"Evidence for diagnosis pos": "Main input", "Evidence for size": "Clinical data"}
