"""Types of cells and tiles: from their labels to differentials, regions, packages and pages."""

import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
from generated_smears import smear_cohort
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix

import slidemix
from slidemix import SlidemixError
from slidemix.instances import network
from slidemix.instances.classifier import CaseFeatures, fit_classifier
from slidemix.instances.differential import corrected, counting_interval
from slidemix.instances.evidence import carrier, evidence_by_type
from slidemix.instances.label_table import agreed_labels, by_input, cells_at, named_rows, read_label_table, tiles_at
from slidemix.instances.metrics import InstanceMetrics
from slidemix.reporting.cohorts import Report, ReportedCohort
from slidemix.reporting.findings import findings_of

from generated import feature, qupath, write_bag
from quick import without_reports

pytestmark = pytest.mark.usefixtures("no_figures")
TYPES = ["blast", "lymphocyte", "neutrophil"]
CELLS = 30


@pytest.fixture(scope="module", autouse=True)
def small_networks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "HIDDEN", 32)
        patch.setattr(network, "LEARNING_RATE", 0.03)
        patch.setattr(network, "MIN_STEPS", 25)
        yield


def write_cells(path, features, names):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"], file["names"] = features.astype(np.float32), names
        file.attrs.update({"slidemix_format": 1, "width": features.shape[1], "kind": "cells"})


def smears(folder, patients=18, signal=4.0, seed=0, prefix="P"):
    """Each type lies along its own feature, and in a folder of its name. Half of a positive patient's are blasts."""
    rng, cells = np.random.default_rng(seed), []
    for patient in range(patients):
        types = rng.choice(3, CELLS, p=[0.5, 0.25, 0.25] if patient % 2 else [0.06, 0.47, 0.47])
        names = [f"{TYPES[number]}/{i}.png" for i, number in enumerate(types)]
        write_cells(folder / f"{prefix}{patient}.h5", rng.normal(size=(CELLS, 8)) + signal * np.eye(8)[types], names)
        cells += [(f"{prefix}{patient}", f"{i}.png", TYPES[number]) for i, number in enumerate(types)]
    table = [(f"{prefix}{p}", ["neg", "pos"][p % 2], p % 3) for p in range(patients)]
    return pd.DataFrame(table, columns=["patient", "diagnosis", "fold"]), pd.DataFrame(cells, columns=[*"abc"])


def trained(cohort, out, labels, **options):
    options = {"label": "diagnosis", "model": "linear-probe", "fold_column": "fold", "seeds": 1} | options
    return slidemix.train(cohort.input, cohort.table, out=out, instance_labels=labels, **options)


def said(run):
    return " ".join(finding.text for finding in findings_of(Report(ReportedCohort.load(run.path))))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("types")
    table, cells = smears(folder / "input")
    made = SimpleNamespace(input=folder / "input", table=table, cells=cells, partial=cells[cells.index % 6 > 0])
    made.run = trained(made, folder / "run", made.partial)
    return made


@pytest.mark.figures
def test_held_out_cells_get_their_planted_types_and_scikit_learns_figures(cohort):
    rows, scores = cohort.run.instance_predictions, InstanceMetrics.load(cohort.run.path).scores
    assert list(rows)[:4] == ["id", "name", "label", "predicted"]
    assert (rows["predicted"] == cohort.cells["c"]).mean() > 0.95
    assert rows["label"].tolist() == cohort.cells["c"].where(cohort.cells.index % 6 > 0, "").tolist()
    known = rows[rows["label"] != ""]
    pair = known["label"], known["predicted"]
    assert scores.confusion == confusion_matrix(*pair).tolist()
    assert scores.accuracy.value == pytest.approx(accuracy_score(*pair))
    assert scores.balanced_accuracy.value == pytest.approx(balanced_accuracy_score(*pair))
    for name in ("instance-confusion", "bland-altman"):
        assert (cohort.run.path / "figures" / f"{name}.svg").exists()


def test_the_differential_is_the_planted_one_and_a_baseline_that_is_no_shortcut(cohort):
    differential, planted = cohort.run.differential, pd.crosstab(cohort.cells["a"], cohort.cells["c"]) / CELLS
    assert list(differential) == ["id", *TYPES]
    assert np.abs(differential[TYPES].to_numpy() - planted.loc[differential["id"]].to_numpy()).max() < 0.08
    audited = cohort.run.metrics["targets"]["diagnosis"]["audit"]["differential"]
    assert audited["auroc"]["value"] > 0.95 and not any(value is True for value in audited.values())
    assert "Cells model-labelled “blast” carry the calls for pos" in said(cohort.run)


@pytest.mark.usefixtures("no_reports")
def test_a_folds_test_labels_reach_neither_its_types_nor_its_baseline(cohort, tmp_path):
    tested = cohort.table.query("fold == 0")["patient"]
    changed = cohort.partial.assign(c=cohort.partial["c"].mask(cohort.partial["a"].isin(tested), "blast"))
    other = trained(cohort, tmp_path, changed)

    def of_tested(run):
        baseline = run.table("baseline_predictions.csv").query("predictor == 'differential'")
        tables = run.instance_predictions.drop(columns="label"), run.differential, baseline
        return [table[table["id"].isin(tested)] for table in tables]

    for before, after in zip(of_tested(cohort.run), of_tested(other), strict=True):
        pd.testing.assert_frame_equal(before, after)
    assert not cohort.run.differential.equals(other.differential)


def test_other_labels_replace_a_run_only_if_asked_and_a_run_without_them_keeps_no_types(cohort, tmp_path):
    out = shutil.copytree(cohort.run.path, tmp_path / "run")
    with without_reports():
        assert trained(cohort, out, cohort.partial).differential.equals(cohort.run.differential)
    with pytest.raises(SlidemixError, match="--overwrite"):
        trained(cohort, out, cohort.cells)
    plain = trained(cohort, out, None, overwrite=True)
    assert not [*out.glob("*differential*"), *out.glob("instance_*"), *out.glob("models/*types*")]
    with pytest.raises(SlidemixError, match="--instance-labels"):
        _ = plain.differential


def test_a_package_types_new_cells_as_its_run_does_and_holds_no_patient(cohort, tmp_path):
    _, cells = smears(tmp_path / "new", 2, seed=1, prefix="N")
    package = slidemix.package(cohort.run, out=tmp_path / "model.slidemix")
    ours = slidemix.predict(cohort.run, tmp_path / "new", out=tmp_path / "ours")
    theirs = slidemix.predict(package, tmp_path / "new", out=tmp_path / "theirs", pages=True)
    pd.testing.assert_frame_equal(ours.differential, theirs.differential)
    assert (theirs.instance_predictions["predicted"] == cells["c"]).mean() > 0.95
    shares = slidemix.Predictor(package).predict(tmp_path / "new")[[f"share_{name}" for name in TYPES]]
    assert shares.to_numpy() == pytest.approx(ours.differential[TYPES].to_numpy(), abs=1e-5)
    assert "calibrate does not adapt them" in said(ours)
    assert b".png" not in package.read_bytes() and b'"P1"' not in package.read_bytes()
    assert f"Differential of {CELLS} cells, model-labelled" in (theirs.path / "case-pages" / "N1.html").read_text()


def test_types_alone_are_learnt_from_folders_without_a_table(cohort, tmp_path, cli):
    status, printed = cli("train", cohort.input, "--instance-labels", "folders", "--folds", 2, "--out", tmp_path / "a")
    assert status == 0 and "540 labelled cells from 18 held-out patients" in printed
    package = slidemix.package(tmp_path / "a", out=tmp_path / "model.slidemix")
    new = slidemix.predict(package, cohort.input, out=tmp_path / "new", pages=True)
    assert (new.instance_predictions["predicted"] == cohort.cells["c"]).mean() > 0.95
    assert list(new.predictions)[:3] == ["id", "unfamiliar", "in_training"]
    with pytest.raises(SlidemixError, match="predicts no label"):
        slidemix.explain(tmp_path / "a")
    with pytest.raises(SlidemixError, match="no --label"):
        slidemix.train(cohort.input, instance_labels="folders", epochs=3, out=tmp_path / "b")


def test_types_of_noise_are_called_chance_and_a_type_of_one_patient_is_not_packaged(tmp_path):
    _, cells = smears(tmp_path / "input", signal=0)
    cells["c"] = np.random.default_rng(0).choice(TYPES, len(cells))
    cells.loc[:3, "c"] = "hairy"
    run = slidemix.train(tmp_path / "input", instance_labels=cells, folds=2, out=tmp_path / "run")
    assert "not told apart measurably better than by chance" in said(run)
    with pytest.raises(SlidemixError, match="'hairy' from only 1 patient,"):
        slidemix.package(run, out=tmp_path / "model.slidemix")


@pytest.mark.parametrize("labels", [["unrelated"], ["unrelated", "diagnosis"], ["diagnosis", "unrelated"]])
def test_no_type_is_said_to_carry_calls_that_could_be_guesses(cohort, labels, tmp_path):
    table = cohort.table.assign(unrelated=[["neg", "pos"][patient // 2 % 2] for patient in range(18)])
    text = said(
        trained(SimpleNamespace(input=cohort.input, table=table), tmp_path / "run", cohort.partial, label=labels)
    )
    assert "could come from guessing" in text and ("the calls for" in text) == (labels[0] == "diagnosis")


def test_a_few_drawn_slides_mark_the_tumour_on_all_for_region_class(tmp_path):
    rng, corners = np.random.default_rng(0), 100 * np.indices((6, 6)).reshape(2, -1).T
    for slide in range(12):
        columns = 1 + slide % 4
        features = rng.normal(size=(36, 8)) + 4 * (corners[:, :1] < 100 * columns)
        write_bag(tmp_path / "input" / f"s{slide}.h5", features, corners)
        if slide < 6:
            qupath(tmp_path / "drawn" / f"s{slide}.geojson", feature(shapely.box(0, 0, 100 * columns, 600), "Tumor"))
    options = {"instance_labels": "regions", "regions": tmp_path / "drawn", "folds": 2}
    run = slidemix.train(tmp_path / "input", out=tmp_path / "run", **options)
    assert run.differential["Tumor"].tolist() == pytest.approx([(1 + slide % 4) / 6 for slide in range(12)], abs=0.02)
    table = pd.DataFrame({"slide": [f"s{slide}" for slide in range(12)], "diagnosis": ["a", "b"] * 6})
    predicted = {"regions": run.path / "predicted-regions", "region_class": "Tumor"}
    checked = slidemix.check(tmp_path / "input", table, label="diagnosis", folds=2, **predicted)
    assert not checked.refusals and checked.estimate.startswith("180 instances")
    assert "predicted-regions" in slidemix.check(tmp_path / "input", region_class="Tumor", **options).refusals[0]


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (lambda cells: cells.assign(a="nobody"), "No case in --instance-labels"),
        (lambda cells: cells.assign(b="x.png"), "No row of --instance-labels"),
        (lambda cells: cells.assign(c="blast"), "gives 1 type "),
        (lambda cells: cells.assign(c="N/A"), "has no label"),
        (lambda cells: cells.assign(d=1), "it is unclear which"),
        (lambda cells: cells.replace("blast", "=1+1"), "formula"),
        (lambda cells: pd.concat([cells, cells[:1].assign(c="other")]), "different labels"),
        (lambda cells: cells[cells["a"].isin(["P0", "P3"])], "Only 0 of the training patients of fold 0"),
        (lambda cells: "regions", "Give them with --regions"),
    ],
)
def test_check_refuses_labels_that_cannot_be_used(cohort, change, refusal):
    options = {"label": "diagnosis", "fold_column": "fold", "instance_labels": change(cohort.cells)}
    assert refusal in slidemix.check(cohort.input, cohort.table, **options).refusals[0]


def test_rows_find_their_cells_by_name_or_place_and_points_their_tiles():
    names = ["a.jpg@10,10", "a.jpg@200,200", "sub/b.jpg@5,5"]
    by_name = pd.DataFrame({"file": ["a.jpg@200,200", "b", "a.jpg"]})
    assert named_rows(by_name, names).tolist() == [1, 2, -1]
    by_place = pd.DataFrame({"file": "a.jpg", "x": [195, 14, 100, 30], "y": [204, 10, 100, 10]})
    assert cells_at(by_place, names, np.full(3, 180)).tolist() == [1, 0, -1, -1]
    points = read_label_table(pd.DataFrame({"slide": "s", "x": [0, 5, 9, 10, 19, 20], "y": 3, "kind": [*"aabaca"]}))
    tiles = tiles_at(points, np.array([[0, 0], [10, 0]]), (10, 10))
    assert tiles.tolist() == [0, 0, 0, 1, 1, -1]
    assert agreed_labels(points, tiles, 2, are_points=True) == ["a", ""]
    of_patient = pd.DataFrame({"case": "P", "file": ["one/1.png", "two/1.png", "1.png"]})
    found = by_input(of_patient, {"one": "P", "two": "P"})
    assert {name: rows["file"].tolist() for name, rows in found.items()} == {"one": ["1.png"], "two": ["1.png"]}


def test_the_correction_undoes_a_known_confusion_and_the_interval_is_the_exact_binomial_one():
    confusion, shares = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([0.9, 0.1])
    assert corrected(shares @ confusion, confusion, 500) == pytest.approx(shares, abs=1e-4)
    limits = np.transpose(counting_interval(np.array([0, 0.2, 1]), 100))
    assert limits == pytest.approx(np.array([binomtest(k, 100).proportion_ci() for k in (0, 20, 100)]))


def test_a_lesion_of_a_few_tiles_outlasts_the_sampling(monkeypatch):
    monkeypatch.setattr("slidemix.instances.classifier.MAX_TRAINING_INSTANCES", 400)
    monkeypatch.setattr(network, "MIN_STEPS", 100)
    rng, labels = np.random.default_rng(0), (np.arange(600) < 4).astype(np.int8)
    slides = [(rng.normal(size=(600, 8)) + 3 * labels[:, None]).astype(np.float32) for _ in range(7)]
    classifier = fit_classifier(slides.__getitem__, dict.fromkeys(range(6), labels), [[0, 1, 2], [3, 4, 5]], 2, 0)
    probabilities = classifier.probabilities(CaseFeatures(slides[6]))
    assert probabilities.argmax(1).tolist() == labels.tolist()
    assert classifier.shares(probabilities)[1] == pytest.approx(4 / 600, abs=0.002)


def test_a_type_carries_a_call_only_by_more_than_its_numbers():
    types = np.repeat([0, 1], [80, 20])
    assert carrier(evidence_by_type(np.ones(100), types, TYPES), "cell").startswith("No one type")
    assert "“lymphocyte” carry this call" in carrier(evidence_by_type(types - 0.1, types, TYPES), "cell")
    assert carrier(evidence_by_type(-np.ones(100), types, TYPES), "cell").startswith("No type")


def test_one_command_goes_from_generated_scans_to_a_report_with_differentials(tmp_path, tiny, cli):
    table, planted = smear_cohort(tmp_path / "scans", 6, scans=True)
    planted.to_csv(tmp_path / "types.csv", index=False)
    status, printed = cli(
        *("run", tmp_path / "scans", table, "--kind", "smears", "--instance-labels", tmp_path / "types.csv"),
        *("--encoder", tiny["encoder"], "--weights", tiny["weights"], "--folds", 2, "--out", tmp_path / "run"),
    )
    assert status == 0, printed
    labels = slidemix.load(tmp_path / "run").instance_predictions.query("label != ''")
    assert pd.crosstab(labels["id"], labels["label"]).equals(pd.crosstab(planted["id"], planted["label"]))
    assert "Differentials" in (tmp_path / "run" / "report.html").read_text()


def test_the_viewer_shows_the_differential_and_groups_the_gallery(cohort, visit):
    with slidemix.view(cohort.run) as viewer:
        page = visit(viewer.url)
        page.select_option("#layer", "types")
        counts = cohort.run.instance_predictions.query("id == 'P0'")["predicted"].value_counts().sort_index()
        page.wait_for_selector("#gallery h2")
        assert page.locator("#gallery h2").all_inner_texts() == [f"{name} ({n})" for name, n in counts.items()]
        assert f"Differential of {CELLS} cells" in page.text_content("#differential")
        page.close()


def test_the_viewer_queues_the_least_sure_cell_until_it_has_a_label(cohort, visit, tmp_path):
    smears(tmp_path / "new", 2, signal=1.0, seed=3, prefix="N")
    predicted = slidemix.predict(cohort.run, tmp_path / "new", pages=False, out=tmp_path / "predicted")
    cells = pd.read_csv(predicted.path / "instance_predictions.csv").sort_values("probability", kind="stable")
    with slidemix.view(predicted) as viewer:
        page = visit(viewer.url)
        page.fill("#reviewer", "A")
        for name in cells["name"][:2]:
            with page.expect_response("**/instances-to-label"):
                page.click("#instance-queue")
            page.locator("#strip-cards a").first.click()
            page.wait_for_selector(f"body:not([aria-busy]) #selection-title:has-text('{name}')")
            page.fill("#type", "blast")
            page.keyboard.press("Enter")
            page.wait_for_selector("#type-saved:text-is('Saved')")
        page.close()


def test_only_the_test_set_is_tabled_and_a_recalibrated_model_keeps_its_types(cohort, tmp_path):
    table = cohort.table.assign(split=np.where(cohort.table.index < 4, "test", "train"))
    options = {"split_column": "split", "folds": 2, "instance_labels": "folders"}
    run = slidemix.train(cohort.input, table, out=tmp_path / "run", **options)
    assert run.differential["id"].tolist() == ["P0", "P1", "P2", "P3"]
    local, _ = smears(tmp_path / "local", 24, seed=2, prefix="L")
    calibrated = slidemix.calibrate(cohort.run, tmp_path / "local", local, out=tmp_path / "calibrated")
    again = slidemix.predict(calibrated, tmp_path / "local", out=tmp_path / "again", pages=False)
    pd.testing.assert_frame_equal(calibrated.differential, again.differential)
