"""The atlas, on cohorts with planted kinds of tile."""

import shutil
from html import unescape
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import slidemix
from slidemix import SlidemixError
from slidemix.atlas.associations import associations
from slidemix.atlas.columns import Columns
from slidemix.atlas.galleries import Example
from slidemix.atlas.maps import cluster_colours
from slidemix.atlas.quality import suspicions
from slidemix.io.features.reading import read_file

from generated import glass, tissue, write_bag
from quick import without_reports

MARKUP = "</script><img src=x onerror=alert(1)>"
STROMA, FAT, TUMOUR, STAIN = range(4)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """24 patients with two slides each. Tumour is in every other patient, and a stain at one site only."""
    folder, rng, rows, kinds = tmp_path_factory.mktemp("planted"), np.random.default_rng(0), [], {}
    for patient in range(24):
        shares = np.array([6, 3, 2.5 * (patient % 2), 1.5 * (patient >= 12)])
        for name in (f"{patient:03}a", f"{patient:03}b"):
            kinds[name] = rng.choice(4, 60, p=shares / shares.sum())
            shift = 6 * (name == "004b") * (np.arange(8) > 3)  # one slide is off as a whole
            coords = 256 * np.c_[np.arange(60) % 10, np.arange(60) // 10]
            write_bag(
                folder / "f" / f"{name}.h5",
                100 + 20 * np.eye(8)[kinds[name]] + rng.normal(size=(60, 8)) + shift,
                coords,
            )
            about = {
                "diagnosis": ["neg", "pos"][patient % 2],
                "site": [MARKUP, "South"][patient // 12],
                "age": 30 + 7 * patient % 24,
            }
            rows.append({"slide": name, "patient": f"{patient:03}"} | about)
    table = pd.DataFrame(rows)
    atlas = slidemix.explore(folder / "f", table, label="diagnosis", clusters=4, out=folder / "atlas")
    return SimpleNamespace(input=folder / "f", table=table, kinds=kinds, atlas=atlas)


def test_clusters_and_shares_are_the_planted_ones(planted):
    for name, kinds in planted.kinds.items():
        assert (planted.atlas.instances(name)["cluster"] - 1).tolist() == kinds.tolist()
    composition = planted.atlas.composition
    assert list(composition) == ["id", "cluster_1", "cluster_2", "cluster_3", "cluster_4"]
    truth = np.bincount(np.r_[planted.kinds["013a"], planted.kinds["013b"]]) / 120
    assert composition.set_index("id").loc["013"].to_numpy() == pytest.approx(truth)
    picture = np.asarray(Image.open(planted.atlas.path / "maps" / "013a.jpg"))
    assert np.allclose(picture[24:288:48, 24::48].reshape(-1, 3), cluster_colours(4)[planted.kinds["013a"]], atol=12)


def test_the_planted_links_outlier_and_artefact_are_found(planted):
    tests = planted.atlas.associations
    strongest = tests.loc[tests.groupby("column")["explained"].idxmax()].set_index("column")
    assert strongest.loc["diagnosis", ["cluster", "commoner_where", "patients"]].tolist() == [TUMOUR + 1, "pos", 24]
    assert strongest.loc["site", ["cluster", "commoner_where"]].tolist() == [STAIN + 1, "South"]
    assert (strongest["q"] < 0.001).all() and tests["q"].to_numpy() == pytest.approx(
        stats.false_discovery_control(tests["p"])
    )
    assert planted.atlas.quality.query("outlier")["file"].tolist() == ["004b"]
    assert planted.atlas.clusters["likely_artefact"].tolist() == ["", "", "", "almost only at the site South"]


def links(shares, columns, groups=None, events=None):
    groups = pd.Series(shares.index if groups is None else groups)
    return associations(shares, Columns(columns, list(columns), events=events or {}), groups).set_index(
        ["column", "cluster"]
    )


def test_links_agree_with_the_textbook_tests_and_count_patients():
    rng = np.random.default_rng(0)
    shares, died = pd.DataFrame(rng.dirichlet(np.ones(3), 90)), pd.Series(rng.integers(2, size=90), dtype=float)
    times = rng.exponential(1 / (0.1 + shares[0] ** 2))
    columns = pd.DataFrame({"grade": rng.choice(list("abc"), 90), "age": rng.normal(size=90), "time": times})
    found = links(shares, columns, events={"time": died})
    for i, share in shares.items():
        kruskal = stats.kruskal(*(of_grade for _, of_grade in share.groupby(columns["grade"])))
        spearman = stats.spearmanr(share, columns["age"])
        assert found.loc[("grade", i + 1), "explained"] == pytest.approx(kruskal.statistic / 89)
        assert found.loc[("age", i + 1), "explained"] == pytest.approx(spearman.statistic**2)
        assert found.loc[[("grade", i + 1), ("age", i + 1)], "p"].tolist() == pytest.approx(
            [kruskal.pvalue, spearman.pvalue], abs=0.02
        )
    assert found.loc[("time", 1), "commoner_where"] == "shorter" and found.loc[("time", 1), "q"] < 0.05

    rows = np.repeat(np.arange(90), 5)  # five slides of each patient are no more evidence than one
    repeated = links(*(frame.iloc[rows].reset_index(drop=True) for frame in (shares, columns[["grade"]])), groups=rows)
    assert repeated["p"].tolist() == found.loc["grade", "p"].tolist()


def test_a_cluster_of_one_patient_at_a_site_of_one_is_no_link():
    shares = pd.DataFrame({0: [0.5] + [1] * 29, 1: [0.5] + [0] * 29})
    found = links(shares, pd.DataFrame({"site": ["tiny"] + ["large"] * 29}))
    assert found["p"].tolist() == pytest.approx([1 / 30] * 2, abs=0.01)  # the chi-squared form gives 7e-8


def test_numbered_sites_are_classes_and_times_take_their_events(planted, tmp_path):
    patient = planted.table["patient"].astype(int)
    table = planted.table.assign(site=patient // 2, days=900 - 500 * (patient % 2) + patient, status="Dead")
    table.loc[patient < 4, "status"] = "Alive"
    options = {"label": "days", "event": "status", "clusters": 4, "out": tmp_path / "atlas"}
    found = slidemix.explore(planted.input, table, **options).associations.set_index(["column", "cluster"])
    assert found.loc[("days", TUMOUR + 1), "commoner_where"] == "shorter"
    assert int(found.loc[("site", STAIN + 1), "commoner_where"]) >= 6
    with pytest.raises(SlidemixError, match="no time for 4 of 4 patients without an event"):
        slidemix.explore(planted.input, table.assign(days=table["days"].where(patient >= 4)), **options)


def test_artefacts_are_told_by_their_look():
    grain = np.random.default_rng(0).normal(0, 12, (64, 64, 1))
    tiles = [tissue(64, 64) + grain, tissue(64, 64, (170, 110, 185)) + grain, glass(64, 64), tissue(64, 64)]
    tiles += [tissue(64, 64, (60, 190, 120)) + grain, tissue(64, 64, (30, 25, 30)) + grain]
    galleries = [[Example("", Image.fromarray(np.clip(tile, 0, 255).astype(np.uint8)))] for tile in tiles]
    shares = pd.DataFrame([[0.5, 0.3, 0.05, 0.05, 0.05, 0.05]])
    reasons = suspicions(shares, galleries, Columns(pd.DataFrame(), []), pd.Series(["a"]))
    expected = [[], [], ["mostly blank"], ["blurred or featureless"], ["of an unusual colour"], ["very dark"]]
    assert [[reason.partition(",")[0] for reason in of_case] for of_case in reasons] == expected


def test_names_stay_with_their_clusters(planted, tmp_path, cli):
    (tmp_path / "f").mkdir()
    for name in ("001a", "013b", "014a"):
        shutil.copy(planted.input / f"{name}.h5", tmp_path / "f")
    (tmp_path / "f" / "broken.h5").write_text("")
    command = "explore", tmp_path / "f", "--out", tmp_path / "atlas", "--clusters"
    assert cli(*command, 4, "--cluster-names", "5=fat")[0] == 2 and not (tmp_path / "atlas").exists()
    assert cli(*command, 4, "--cluster-names", "1=stroma")[0] == 3
    (tmp_path / "atlas" / "maps" / "mine.jpg").write_text("kept")
    options = {"features": tmp_path / "f", "out": tmp_path / "atlas"}
    atlas = slidemix.explore(**options, clusters=4, cluster_names={2: "fat"})
    assert atlas.clusters["name"].tolist() == ["stroma", "fat", "", ""] and atlas.failed["id"].tolist() == ["broken"]
    assert atlas.composition["id"].tolist() == ["001a", "013b", "014a"] and atlas.associations.empty

    (tmp_path / "f" / "001a.h5").unlink()
    with pytest.raises(SlidemixError, match="--overwrite"):
        slidemix.explore(**options, clusters=4)
    with pytest.raises(SlidemixError, match="only 120 different"):
        slidemix.explore(**options, clusters=150, overwrite=True)
    assert pd.read_csv(atlas.path / "clusters.csv")["name"][0] == "stroma"
    assert not slidemix.explore(**options, clusters=3, overwrite=True).clusters["name"].any()
    assert sorted(path.name for path in atlas.path.glob("maps/*.jpg")) == ["013b.jpg", "014a.jpg", "mine.jpg"]


def test_the_page_colours_the_cases_and_keeps_text_as_text(planted, visit):
    page = visit(planted.atlas.page.as_uri())
    assert "Commoner where diagnosis is pos: Cluster 3." in page.inner_text("#findings")
    page.select_option("#colour", "site")
    expect(page.locator("#key div")).to_have_text([f"{MARKUP} (12)", "South (12)"])
    fills = "() => [...document.querySelectorAll('circle')].map((dot) => getComputedStyle(dot).fill)"
    assert adjusted_rand_score(page.evaluate(fills), np.arange(24) // 12) == 1
    page.select_option("#colour", "age")
    assert len(set(page.evaluate(fills))) == 24
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#colour")).to_have_value("age")
    expect(page.locator("#key .ramp")).to_be_visible()


def test_a_run_shows_its_evidence_in_the_cluster_of_the_lesion(slides, tmp_path, visit):
    atlas = slidemix.explore(slides.run.path / "features", run=slides.run, clusters=2, out=tmp_path)
    evidence = atlas.evidence.set_index(["evidence_for", "cluster"])
    positives = slides.table.query("diagnosis == 'pos'").set_index("slide")
    by_hand = [
        slides.run.instances(name).set_index(["x", "y"]).loc[(x, y), "evidence_pos"]
        for name, x, y in positives[["x", "y"]].itertuples()
    ]
    expected = [np.mean(by_hand), *stats.ttest_1samp(by_hand, 0).confidence_interval(), 1 / 12]
    assert evidence.loc[("pos", 2), ["evidence", "low", "high", "share_of_instances"]].tolist() == pytest.approx(
        expected
    )
    page = visit(atlas.page.as_uri())
    assert "The evidence for pos is carried most by Cluster 2" in page.inner_text("#findings")
    shown = [button.get_attribute("title") for button in page.locator("#cluster-2 button").all()]
    assert sorted(shown) == sorted(f"{name} at {x}, {y}" for name, x, y in positives[["x", "y"]].itertuples())
    assert len({button.get_attribute("title").split()[0] for button in page.locator("#cluster-1 button").all()}) == 18


def test_evidence_is_that_of_a_run_with_other_inputs_whose_features_moved(planted, tmp_path, no_reports):
    features = shutil.copytree(planted.input, tmp_path / "f")
    options = {"label": "diagnosis", "clinical": "age", "model": "linear-probe", "seeds": 1, "folds": 2}
    run = slidemix.train(features, planted.table[:-4], out=tmp_path / "run", **options)
    totals = [run.instances(name)["evidence_pos"].sum() for name in run.predictions.query("label == 'pos'")["id"]]
    shutil.rmtree(features)
    evidence = slidemix.explore(planted.input, run=run, clusters=4, out=tmp_path / "atlas").evidence
    of_class = evidence.query("evidence_for == 'pos'")
    assert set(of_class["patients"]) == {11} and of_class["evidence"].sum() == pytest.approx(np.mean(totals), rel=1e-4)


def test_leaving_a_cluster_out_is_like_deleting_its_tiles(planted, tmp_path, no_figures):
    """The same in training, in explanations, and in a package that predicts without the atlas."""
    atlas = shutil.copytree(planted.atlas.path, tmp_path / "atlas")
    slidemix.explore(planted.input, clusters=4, cluster_names="2=Fat,4=fat", out=atlas)
    for name, kinds in planted.kinds.items():
        header, features = read_file(planted.input / f"{name}.h5")
        kept = np.isin(kinds, [STROMA, TUMOUR])
        write_bag(tmp_path / "deleted" / f"{name}.h5", features[kept], header.coords[kept])
    options = {"table": planted.table, "label": "diagnosis", "model": "linear-probe", "seeds": 1, "folds": 2}
    run = slidemix.train(planted.input, atlas=atlas, exclude_clusters="fat", out=tmp_path / "run", **options)
    with without_reports():
        by_hand = slidemix.train(tmp_path / "deleted", out=tmp_path / "by-hand", **options)
    assert run.predictions["p_pos"].tolist() == pytest.approx(by_hand.predictions["p_pos"].tolist(), abs=1e-5)
    pd.testing.assert_frame_equal(run.instances("013"), by_hand.instances("013"), atol=1e-5)
    assert "clusters 2 (Fat), 4 (fat)" in unescape((run.path / "report.html").read_text())
    for wrong, cause in (("fatt", "Did you mean 'fat'"), ("1,3,fat", "Keep at least one")):
        with pytest.raises(SlidemixError, match=cause):
            slidemix.train(planted.input, atlas=atlas, exclude_clusters=wrong, out=tmp_path / "refused", **options)

    shutil.rmtree(atlas)
    slidemix.package(run, out=tmp_path / "model.slidemix")
    (tmp_path / "new").mkdir()
    shutil.copy(planted.input / "013a.h5", tmp_path / "new")
    write_bag(tmp_path / "new" / "only-fat.h5", 100 + 20 * np.eye(8)[[FAT, FAT]])
    predicted = slidemix.predict(tmp_path / "model.slidemix", tmp_path / "new", out=tmp_path / "p", pages=False)
    expected = slidemix.predict(by_hand, tmp_path / "deleted" / "013a.h5", out=tmp_path / "q", pages=False)
    assert predicted.predictions["p_pos"].tolist() == pytest.approx(expected.predictions["p_pos"].tolist(), abs=1e-5)
    assert predicted.failed["id"].tolist() == ["only-fat"]


def test_a_cluster_that_is_one_patient_is_not_packaged(tmp_path, no_reports):
    rng, ids = np.random.default_rng(0), [f"p{i}" for i in range(12)]
    for name in ids:
        centres = np.eye(8)[[0, 1] * 10] * 20 if name != "p5" else np.eye(8)[[2] * 20] * 50
        write_bag(tmp_path / "in" / f"{name}.h5", centres + rng.normal(size=centres.shape))
    atlas, table = (
        slidemix.explore(tmp_path / "in", clusters=3, out=tmp_path / "atlas"),
        {"slide": ids, "y": [0, 1] * 6},
    )
    options = {
        "label": "y",
        "model": "linear-probe",
        "seeds": 1,
        "folds": 2,
        "atlas": atlas.path,
        "exclude_clusters": "1",
    }
    run = slidemix.train(tmp_path / "in", pd.DataFrame(table), out=tmp_path / "run", **options)
    with pytest.raises(SlidemixError, match="cluster 3 is close to one patient"):
        slidemix.package(run, out=tmp_path / "model.slidemix")
    assert not (tmp_path / "model.slidemix").exists()
