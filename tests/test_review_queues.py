"""Which reviewed labels stand, and what the queues put first: on planted answers and on noise."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from test_viewer_server import ask

import slidemix
from slidemix.runs.reviews import Opinion, Reviews, Subject
from slidemix.tasks.regression import Regression
from slidemix.tasks.targets import Tasks
from slidemix.tasks.task import Calibration
from slidemix.viewer import queues
from slidemix.viewer.listed import ListedCase
from slidemix.viewer.verdicts import Change, save_review

from generated import write_bag

pytestmark = pytest.mark.usefixtures("no_reports")
PATIENTS, FLIPPED = 80, [3, 10, 25, 44]


def listed(results):
    with slidemix.view(results) as viewer:
        return pd.DataFrame(ask(viewer, "/cases")[1]["cases"]).set_index("id")


def write_cases(folder, shifts, prefix, seed=0):
    rng = np.random.default_rng(seed)
    for i, shift in enumerate(shifts):
        write_bag(folder / f"{prefix}{i}.h5", rng.normal(size=(10, 8)) + shift * np.eye(8)[0])


def trained(folder, signal, flipped):
    """A quarter of the patients are positive, and the labels of `flipped` are wrong."""
    truth = np.arange(PATIENTS) % 4 == 0
    write_cases(folder / "features", signal * truth, "P")
    labels = np.where(truth ^ np.isin(range(PATIENTS), flipped), "pos", "neg")
    table = pd.DataFrame({"patient": [f"P{i}" for i in range(PATIENTS)], "diagnosis": labels})
    options = {"label": "diagnosis", "model": "linear-probe", "folds": 2, "seeds": 1}
    return slidemix.train(folder / "features", table, out=folder / "run", **options), table


def test_planted_slips_and_borderline_cases_lead_their_queues(tmp_path):
    run, table = trained(tmp_path, 4, FLIPPED)
    cases = listed(run)
    assert set(cases["doubt"].nlargest(4).index) == {f"P{i}" for i in FLIPPED} and cases["worth"].isna().all()

    write_cases(tmp_path / "features", [0, 4, 0, 2, 4, 0], "N", seed=1)
    table.loc[PATIENTS] = "N0", "pos"
    table = pd.concat([table, pd.DataFrame({"patient": [f"N{i}" for i in range(1, 6)], "diagnosis": ""})])
    predicted = slidemix.predict(run, tmp_path / "features", table=table, pages=False, out=tmp_path / "predicted")
    cases = listed(predicted)
    assert cases["doubt"].dropna().index.tolist() == ["N0"]  # the model trained on the others
    assert cases["worth"].count() == 5 and cases["worth"].idxmax() == "N3"

    for row in predicted.predictions.to_dict("records"):
        [rule], shares = cases.loc[row["id"], "rules"], table["diagnosis"][:PATIENTS].value_counts(normalize=True)
        assert row[f"p_{row['predicted']}"] >= rule["threshold"] == pytest.approx(shares[row["predicted"]], abs=0.03)


def test_on_noise_the_queue_knows_no_more_of_a_slip_than_its_label_tells(tmp_path):
    flipped = np.random.default_rng(0).choice(PATIENTS, 30, replace=False)
    cases = listed(trained(tmp_path, 0, flipped)[0])
    for _, of_label in cases.groupby("label"):
        is_flipped = of_label.index.isin([f"P{i}" for i in flipped])
        assert 0.25 < roc_auc_score(is_flipped, of_label["doubt"]) < 0.75
    assert cases["doubt"].max() < 0.9

    write_cases(tmp_path / "new", [0] * 12, "N", seed=1)
    predicted = slidemix.predict(tmp_path / "run", tmp_path / "new", pages=False, out=tmp_path / "predicted")
    assert listed(predicted)["worth"].min() > 0.5  # no case is settled


def test_a_second_predict_reaches_the_list_and_the_search_of_a_running_viewer(features, tmp_path):
    def predict(count):
        write_cases(tmp_path / "new", [0] * count, "N", seed=1)
        return slidemix.predict(features.run, tmp_path / "new", pages=False, out=tmp_path / "predicted")

    def similar_cases():
        while "matches" not in (answer := ask(viewer, "/cases/0/instances/0/similar")[1]):
            continue
        return {match["case"] for match in answer["matches"]}

    with slidemix.view(predict(2)) as viewer:
        revision = ask(viewer, "/cases")[1]["revision"]
        assert similar_cases() == {0, 1} and "cases" not in ask(viewer, f"/cases?since={revision}")[1]
        predict(3)
        [arrival] = ask(viewer, f"/cases?since={revision}")[1]["cases"]
        assert (arrival["id"], arrival["number"]) == ("N2", 2) and arrival["predictedAt"]
        assert ask(viewer, "/cases/2")[1]["layers"] and similar_cases() == {0, 1, 2}


def test_one_of_each_group_of_like_cases_leads_the_second_queue(tmp_path, monkeypatch, visit):
    monkeypatch.setattr(queues, "LEADING_CASES", 3)
    run, rng = trained(tmp_path, 4, [])[0], np.random.default_rng(1)
    for group, (shift, count) in enumerate([(2, 6), (1.5, 2), (1.5, 2)]):  # the first group is the least sure
        for i in range(count):
            bag = rng.normal(size=(10, 8)) / 100 + shift * np.eye(8)[0] + 2 * (group > 0) * np.eye(8)[group]
            write_bag(tmp_path / "new" / f"{'ABC'[group]}{i}.h5", bag)
    with slidemix.view(slidemix.predict(run, tmp_path / "new", pages=False, out=tmp_path / "predicted")) as viewer:
        leaders = ask(viewer, "/cases-to-label")[1]
        assert sorted(id[0] for id in leaders) == ["A", "B", "C"]
        page = visit(viewer.url)
        page.select_option("#queue", "worth")
        page.reload()
        page.wait_for_selector("body:not([aria-busy]) #panel")
        assert set(page.locator("nav b").all_inner_texts()[:3]) == set(leaders)
        page.close()


def test_measurements_are_queued_by_their_error_or_for_being_unfamiliar():
    tasks, calibrations = Tasks([Regression(label="age")]), [Calibration(prior=[60, 10])]
    rows = [{"label": 61}, {"label": 160}, {}, {"unfamiliar": True}]
    cases = [ListedCase("", row | {"predicted": 60}, calibrations=calibrations, is_held_out=True) for row in rows]
    assert [queues.label_doubt(tasks, case) for case in cases] == [1 / 11, 10 / 11, None, None]
    assert [queues.label_worth(tasks, case) for case in cases] == [None, None, None, 1]


def test_the_least_sure_unlabelled_cells_come_first_with_few_from_a_case(tmp_path, monkeypatch):
    monkeypatch.setattr(queues, "CHUNK_ROWS", 70)
    cells = pd.DataFrame({"id": np.repeat([f"{i:03}" for i in range(30)], 20), "row": np.tile(range(20), 30)})
    sureness = np.random.default_rng(0).uniform(0.6, 1, len(cells))
    cells = cells.assign(name=cells["row"].astype(str) + ".jpg", label="", predicted="blast", probability=sureness)
    cells.loc[65:72, "probability"] = np.linspace(0.5, 0.43, 8)  # rows 5 to 12 of 003, in two chunks
    cells.loc[72, "label"] = "blast"
    cells.drop(columns="row").to_csv(tmp_path / "instance_predictions.csv", index=False)
    queued = queues.instances_to_label(tmp_path, [Subject("003", "003", "11.jpg")])
    assert [(cell.id, cell.row) for cell in queued[:3]] == [("003", 10), ("003", 9), ("003", 8)]
    others = cells.query("id != '003'").sort_values("probability").groupby("id").head(3)[:45]
    assert [(cell.id, cell.row) for cell in queued[3:]] == list(zip(others["id"], others["row"], strict=True))


def test_a_label_stands_only_while_no_reviewer_contradicts_it(tmp_path):
    def review(id, reviewer, seen=None, prediction="pos", instance="", **now):
        change = Change(
            seen=seen or Opinion(), now=Opinion(**now), reviewer=reviewer, file=instance and id, instance=instance
        )
        save_review(tmp_path, id, prediction, change)

    neg, pos = {"diagnosis": "neg"}, {"diagnosis": "pos"}
    for id in ("same", "other", "opposed", "withdrawn", "retrained"):
        review(id, "A", verdict="disagree", labels=neg)
    review("same", "B", labels=neg)
    review("other", "B", labels=pos)
    review("opposed", "B", verdict="agree")
    review("withdrawn", "A", seen=Opinion(labels=neg))
    review("retrained", "B", verdict="agree", prediction="neg")
    review("same", "B", instance="1.jpg", labels={"type": "blast"})
    reviews = Reviews(tmp_path)
    assert reviews.case_labels() == {"same": neg, "retrained": neg}
    assert [subject.id for subject in reviews.disagreements()] == ["other", "opposed"]
    assert [(label.subject.instance, label.reviewers) for label in reviews.labels()] == [
        ("", ["A", "B"]),
        ("", ["A"]),
        ("1.jpg", ["B"]),
    ]
