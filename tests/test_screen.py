"""A screen of many labels: its scores beside scikit-learn's, its P on noise and on planted answers, and its tables."""

from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import false_discovery_control
from sklearn.kernel_ridge import KernelRidge

import slidemix
from slidemix import SlidemixError
from slidemix.bags import inspection
from slidemix.tasks.regression import Regression
from slidemix.training.screening.labels import Label
from slidemix.training.screening.ridge import PENALTY, SharedRidge
from slidemix.training.screening.shuffling import Shuffled, _shuffle_limit, shuffle_test

from generated import study_of_features, write_bag
from paper import unprinted

PATIENTS = 120
MIXED = {"label": ["*", "months"], "task": ["auto", "survival"], "event": "died"}


def ridge_on(x, folds):
    x = torch.tensor(x).float()
    return SharedRidge.of(x @ x.T / x.shape[1], folds)


def test_held_out_scores_are_those_of_a_model_fitted_on_the_other_folds_without_the_gaps():
    rng, folds = np.random.default_rng(0), np.arange(60) % 4
    x, rows = rng.normal(size=(60, 9)), np.flatnonzero(rng.random(60) < 0.7)
    y = x[rows, 0] + rng.normal(size=len(rows)) + 50
    scores = ridge_on(x, folds).scores(Label(Regression(label="y"), rows, np.c_[y, 0 * y]))
    for fold in range(4):
        test = folds[rows] == fold
        centred = y[~test] - y[~test].mean()
        model = KernelRidge(alpha=PENALTY * 60**0.5).fit(x[rows][~test] / 3, centred / np.abs(centred).max())
        np.testing.assert_allclose(scores[test, 0], model.predict(x[rows][test] / 3), atol=1e-4)


def test_p_is_the_share_of_all_orders_within_sites_that_do_as_well(monkeypatch):
    monkeypatch.setattr("slidemix.training.screening.shuffling.ENOUGH", 10**6)
    rng, sites = np.random.default_rng(1), np.arange(8) % 2
    x = rng.normal(size=(8, 3))
    matrix, y = ridge_on(x, np.arange(8) // 2).held_out(np.arange(8)), x[:, 0] + 5 * sites
    centred = y - np.array([y[sites == site].mean() for site in sites])
    orders = [np.c_[a, b].ravel() for a, b in product(permutations([0, 2, 4, 6]), permutations([1, 3, 5, 7]))]
    null = np.array([centred[order] @ matrix.numpy() @ centred[order] for order in orders])
    assert shuffle_test(matrix, y[:, None], sites, 20_000, 0).p == pytest.approx((null >= null[0]).mean(), abs=0.01)


@pytest.mark.parametrize("site_effect", [0, 2])
def test_p_holds_its_level_on_rare_labels_that_at_most_follow_a_site_which_the_features_show(site_effect):
    rng, sites = np.random.default_rng(2), np.arange(150) // 30
    ridge = ridge_on(rng.normal(size=(150, 6)) + 3 * rng.normal(size=(5, 6))[sites], np.arange(150) % 5)
    labels = [site_effect * rng.normal(size=5)[sites] + rng.normal(size=150) for _ in range(500)]
    labels = [(y > np.quantile(y, 0.9)).astype(float)[:, None] for y in labels]
    matrix = ridge.held_out(np.arange(150))
    p = np.array([shuffle_test(matrix, y, sites, 999, i).p for i, y in enumerate(labels)])
    assert 0.025 < (p <= 0.05).mean() < 0.075
    assert (false_discovery_control(p) > 0.05).all()


def test_one_true_label_in_a_thousand_gets_shuffles_enough_to_survive_the_correction():
    unreached, reached = Shuffled(0.001, 9, 999, 0), Shuffled(0.5, 0, 40, 20)
    assert 1000 / (_shuffle_limit([unreached] * 4 + [reached] * 996) + 1) < 0.02


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Four traits show in four features, and the site in a fifth. Every tenth patient has two slides."""
    folder, rng = tmp_path_factory.mktemp("screen"), np.random.default_rng(3)
    traits, site = rng.normal(size=(4, PATIENTS)), np.arange(PATIENTS) % 3
    gene, time = (traits[0] > 0).astype(int), rng.exponential(np.exp(-2 * traits[3])) * 30 + 1
    table = pd.DataFrame(
        {
            "patient": [f"P{i}" for i in range(PATIENTS)],
            "hospital": np.array(["North", "South", "East"])[site],
            "mut_<b>": gene,
            "mut_copy": np.where(rng.random(PATIENTS) < 0.3, "N/A", np.array(["wt", "mutant"])[gene]),
            "mut_rare": np.arange(PATIENTS) < 3,
            "mut_noise": rng.integers(2, size=PATIENTS),
            "mut_site": ((site == 0) ^ (rng.random(PATIENTS) < 0.05)).astype(int),
            "east": site == 2,
            "grade": ["G4", *np.array(["G1", "G2", "G3"])[np.digitize(traits[1, 1:], [-0.5, 0.5])]],
            "size [mm]": [*[""] * 10, *(50 + 5 * traits[2, 10:]).round(2)],
            "months": time.clip(max=60).round(2),
            "died": np.where(time < 60, "dead", "alive"),
            "remark": [f"seen by {i}" for i in range(PATIENTS)],
            "empty": "",
            "=sum": [99] * 6 + [0, 1] * 57,
        }
    )
    table = pd.concat([table.assign(slide=table["patient"] + "a"), table[::10].assign(slide=table["patient"] + "b")])
    for row, slide in table["slide"].items():
        write_bag(folder / f"f/{slide}.h5", rng.normal(size=(8, 6)) + 2 * np.r_[traits[:, row], site[row] == 0, 0])
    return folder / "f", table.assign(by_slide=table["slide"].str[-1]).reset_index(drop=True)


@pytest.fixture(scope="module")
def screened(cohort):
    reads, read = [], inspection.read_file
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspection, "read_file", lambda path: reads.append(path) or read(path))
        rows = slidemix.screen(*cohort, out=cohort[0].parent / "out", **MIXED)
    assert len(reads) == len(cohort[1])
    return rows.set_index("label")


@pytest.mark.figures
def test_planted_labels_of_every_kind_are_found_each_on_its_patients(screened):
    found = screened[screened["verdict"] == "predicted"]
    assert found[["kind", "metric", "patients"]].T.to_dict("list") == {
        "mut_<b>": ["classification", "auroc", 120],
        "grade": ["ordinal", "auroc", 119],
        "size [mm]": ["regression", "correlation", 110],
        "months": ["survival", "c_index", 120],
    }
    assert (found["low"] > 0.6).all()
    assert (found["within_sites"] > 0.7).all()
    assert "G4 (1)" in found.loc["grade", "note"]
    tested = screened.dropna(subset="p")
    assert tested["p"].is_monotonic_increasing
    np.testing.assert_allclose(tested["q"], false_discovery_control(tested["p"]))


def test_echoes_noise_and_sites_are_told_apart(screened):
    assert screened.loc["mut_copy", ["verdict", "echoes"]].tolist() == ["echo", "mut_<b>"]
    assert screened.loc["mut_noise", "verdict"] == "not shown"
    assert screened.loc[["mut_site", "east"], "verdict"].tolist() == ["follows the site"] * 2
    assert screened.loc["mut_site", "value"] > 0.8
    assert screened.loc["east", "p"] == 1
    assert "same for all of a site" in screened.loc["east", "note"]
    assert screened.loc["'=sum", "patients"] == 114  # 99 is a code


def test_unusable_labels_are_listed_and_columns_with_a_role_are_no_labels(screened):
    notes = screened.loc[screened["verdict"] == "not tested", "note"]
    expected = {
        "mut_rare": "Too rare",
        "remark": "120 different",
        "empty": "No patient",
        "by_slide": "different values",
    }
    assert set(notes.index) == set(expected)
    assert all(words in notes[name] for name, words in expected.items())
    assert {"patient", "hospital", "slide", "died"}.isdisjoint(screened.index)


def test_the_files_hold_the_rows_and_other_work_is_not_replaced_unasked(cohort, screened):
    out = cohort[0].parent / "out"
    assert (out / "screen.csv").read_text().startswith("label,patients,metric,value,low,high,p,q,")
    assert "mut_&lt;b&gt;" in (page := (out / "screen.html").read_text())
    assert "mut_<b>" not in page
    with pytest.raises(SlidemixError, match="--overwrite"):
        slidemix.screen(*cohort, label="grade", out=out)
    assert pd.read_csv(out / "screen.csv")["label"].tolist() == screened.index.tolist()


def test_the_page_prints_whole(cohort, screened, visit):
    assert unprinted(visit((cohort[0].parent / "out" / "screen.html").as_uri()), "Letter") == []


def test_the_command_takes_patterns_in_any_case_and_says_when_no_site_is_known(cohort, tmp_path, cli):
    cohort[1].drop(columns="hospital").to_csv(table := tmp_path / "labels.csv", index=False)
    status, said = cli("screen", cohort[0], table, "--label", "MUT_[ns]*", "--label", "mut_n*", "--out", tmp_path / "a")
    assert (status, "matches no column" in said) == (2, True)
    status, said = cli("screen", cohort[0], table, "--label", "MUT_N*", "--label", "mut_rare", "--out", tmp_path / "a")
    assert (status, "predict none of the 1" in said) == (0, True)
    assert "--site" in (tmp_path / "a/screen.html").read_text()


def test_a_screen_with_nothing_to_test_lists_why(cohort, tmp_path):
    table = cohort[1].assign(fold=cohort[1]["hospital"], only_east=cohort[1]["mut_noise"].where(cohort[1]["east"]))
    table["rare_size"] = np.where(table["mut_rare"], 2.5, 0)
    options = {"label": ["only_east", "hospital", "rare_size"], "task": ["auto", "ordinal", "regression"]}
    notes = slidemix.screen(cohort[0], table, fold_column="fold", out=tmp_path, **options)["note"]
    assert all(words in note for words, note in zip(["one fold", "order", "Too rare"], notes, strict=True))


def test_normal_tissue_stays_out_and_samples_of_one_person_count_once(tmp_path):
    rng = np.random.default_rng(4)
    slides = [f"TCGA-AA-{i:04}-01Z" for i in range(20)] + ["TCGA-AA-0000-02Z", "TCGA-AA-0001-11Z"]
    for slide in slides:
        write_bag(tmp_path / f"f/{slide}.h5", rng.normal(size=(1, 4)))
    table = pd.DataFrame({"slide": slides, "case_id": range(100, 122), "gene": [0, 1] * 11})
    assert slidemix.screen(tmp_path / "f", table, label="gene", out=tmp_path / "out")["patients"].tolist() == [20]
    assert "normal tissue" in (tmp_path / "out/inputs.csv").read_text()


def test_barcodes_give_the_sites_unless_that_is_declined(tmp_path):
    rng, site = np.random.default_rng(5), np.arange(60) % 2
    ids = pd.Index([f"TCGA-A{site[i]}-{i:04}-01Z" for i in range(60)], name="slide")
    pd.DataFrame(rng.normal(size=(60, 8)) + 3 * site[:, None], ids).add_prefix("f").to_csv(tmp_path / "f.csv")
    cohort = tmp_path / "f.csv", pd.DataFrame({"slide": ids, "gene": site ^ (rng.random(60) < 0.1)})
    assert slidemix.screen(*cohort, label="gene", out=tmp_path / "a")["verdict"].item() == "follows the site"
    assert slidemix.screen(*cohort, label="gene", site="none", out=tmp_path / "b")["verdict"].item() == "predicted"
    assert {case.site for case in study_of_features(*cohort, tmp_path, label="gene").cases} == {"A0", "A1"}


def test_patients_without_a_site_are_left_out_since_their_hospitals_would_seem_a_finding(cohort, tmp_path):
    table = cohort[1].copy()
    table.loc[:59, "hospital"] = ""  # six of these have a second slide, whose row still gives it
    rows = slidemix.screen(cohort[0], table, label=["mut_site", "mut_<b>"], out=tmp_path).set_index("label")
    assert rows["verdict"].to_dict() == {"mut_<b>": "predicted", "mut_site": "follows the site"}
    assert rows["patients"].tolist() == [66, 66]
    assert (tmp_path / "inputs.csv").read_text().count("has no site") == 54
    assert "54 patients were left out" in (tmp_path / "screen.html").read_text()


def test_each_time_has_its_event_and_a_skewed_measurement_counts_by_its_ranks(cohort, screened, tmp_path):
    table = cohort[1].rename(columns={"months": "OS_MONTHS", "died": "OS_STATUS"})
    table["PFS_MONTHS"], table["PFS_STATUS"] = table["OS_MONTHS"], np.where(table["mut_rare"], "1:YES", "0:NO")
    table["count"] = np.exp(pd.to_numeric(table["size [mm]"]) - 50)
    options = {"label": ["count", "*_months"], "task": ["auto", "survival"], "out": tmp_path}
    rows = slidemix.screen(cohort[0], table, event="*_status", **options).set_index("label")
    assert rows.loc[["OS_MONTHS", "count"], "value"].tolist() == screened.loc[["months", "size [mm]"], "value"].tolist()
    assert "an event, and 3 do" in rows.loc["PFS_MONTHS", "note"]
    with pytest.raises(SlidemixError, match="each time needs a column of its own"):
        slidemix.screen(cohort[0], table, event="OS_STATUS", **options)


def test_the_page_names_the_conditions_that_chose_the_patients(cohort, tmp_path):
    slidemix.screen(*cohort, label="mut_rare", where=["died=dead", "months>1"], out=tmp_path)
    assert "Only the patients with died=dead and months&gt;1 were" in (tmp_path / "screen.html").read_text()


def test_a_cohort_that_does_not_fit_in_memory_is_refused(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=20 * 100**2))
    with pytest.raises(SlidemixError, match="fewer than 100 of them"):
        slidemix.screen(*cohort, label="grade", out=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the columns"),
        ({"label": "pat*"}, "matches only the columns of ids"),
        ({"label": "empty"}, "No matched row"),
        ({"label": ["grade", "east", "months"], "task": ["auto", "auto"]}, "one for each"),
        ({"label": "grade", "task": "grades"}, "grades"),
        ({"label": "months", "task": "survival"}, "needs --event"),
        ({"label": "*", "event": "died"}, "belong to a survival time"),
        ({"label": "grade", "workers": 2}, "workers would have no effect"),
        ({"label": "grade", "device": "tpu"}, "no device"),
        ({"label": "grade", "fold_column": "hospital", "folds": 4}, "no effect"),
    ],
    ids=str,
)
def test_what_cannot_be_screened_is_refused(cohort, tmp_path, options, message):
    with pytest.raises(SlidemixError, match=message):
        slidemix.screen(*cohort, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
