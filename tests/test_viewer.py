"""The viewer's page, in a real browser."""

import re
import shutil
from io import BytesIO
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image
from playwright.sync_api import expect

import slidemix
from slidemix.atlas.maps import cluster_colours
from slidemix.viewer.listed import ListedCase

from generated import GLASS, PINK, PURPLE, feature, feature_cohort, qupath, write_bag
from quick import without_reports

MARKUP = "<img src=x onerror=alert(1)>&a=#b"
expect.set_options(timeout=30_000)  # for a busy machine


@pytest.fixture(scope="module")
def slide_viewer(slides):
    with slidemix.view(slides.run) as viewer:
        yield viewer


def shown(page, case):
    """Wait for the case, and give the parts of the address."""
    expect(page.locator("body:not([aria-busy]) #case-id")).to_have_text(case)
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def screen_point(page, x, y):
    """Where the address says that a pixel of the scan lies."""
    place, box = dict(parse_qsl(page.evaluate("location.hash")[1:])), page.locator("#map").bounding_box()
    scale = 2 ** float(place["zoom"])
    return (
        box["x"] + box["width"] / 2 + (x - float(place["x"])) * scale,
        box["y"] + box["height"] / 2 + (y - float(place["y"])) * scale,
    )


def colours_at(page, *points):
    page.wait_for_function("() => [...document.querySelectorAll('#map img')].every(image => image.complete)")
    pixels = np.asarray(Image.open(BytesIO(page.screenshot())).convert("RGB"))
    places = [map(round, screen_point(page, *point)) for point in points]
    return [pixels[y - 2 : y + 3, x - 2 : x + 3].mean((0, 1)) for x, y in places]


def test_the_address_holds_case_layer_and_position(slide_viewer, visit):
    page = visit(slide_viewer.url)
    shown(page, "s0-0")
    page.locator("nav a", has_text="s0-3").click()
    whole = shown(page, "s0-3")
    page.select_option("#layer", "attention")
    expect(page.locator("#legend h2")).to_have_text("Attention")
    page.mouse.move(600, 300)
    page.mouse.wheel(0, -200)
    page.wait_for_url(lambda url: f"zoom={whole['zoom']}&" not in url + "&")
    moved = shown(page, "s0-3")
    assert moved["layer"] == "attention" and moved["y"] != whole["y"] and float(moved["zoom"]) > float(whole["zoom"])

    shared = visit(page.url)
    assert shown(shared, "s0-3") == moved and shared.input_value("#layer") == "attention"
    shared.close()
    page.keyboard.press("n")
    assert shown(page, "s0-4")["layer"] == "attention"
    page.go_back()
    assert shown(page, "s0-3") == moved
    page.go_back()
    expect(page.locator("#layer")).to_have_value("evidence_pos")
    assert shown(page, "s0-3") == whole
    page.go_forward()
    page.reload()
    assert shown(page, "s0-3") == moved
    page.goto(slide_viewer.url + "#case=nobody")
    expect(page.locator("#message")).to_contain_text("has no case “nobody”")
    expect(page.locator("#panel")).to_be_hidden()


def test_a_slide_has_its_scores_scale_navigator_and_mask(slides, slide_viewer, visit):
    x, y = slides.table.set_index("slide").loc["s0-3", ["x", "y"]] + 32
    scores = slides.run.instances("s0-3").set_index(["x", "y"]).loc[x - 32, y - 32]
    page = visit(slide_viewer.url + "#case=s0-3")
    whole = shown(page, "s0-3")
    length, unit = page.inner_text(".scale-bar b").split()
    bar_px = page.locator(".scale-bar i").bounding_box()["width"]
    assert unit == "µm" and bar_px / 2 ** float(whole["zoom"]) * 0.5 == pytest.approx(float(length), rel=0.02)
    low, middle, high = (float(tick.replace("−", "-")) for tick in page.locator(".ticks span").all_inner_texts())
    assert -low == high > middle == 0

    page.fill("#opacity", "1")
    page.reload()
    expect(page.locator(".scores canvas").first).to_be_attached()
    expect(page.locator("#opacity")).to_have_value("1")
    [red] = colours_at(page, (x, y))
    page.locator("#strip-cards a").first.click()
    page.wait_for_url(re.compile("row=.*zoom="))
    assert [float(shown(page, "s0-3")[axis]) for axis in "xy"] == pytest.approx([x, y], abs=1)
    page.mouse.move(*screen_point(page, x, y))
    said = page.locator(".readout span").all_inner_texts()
    said = dict(zip(said[::2], said[1::2], strict=True))
    assert float(said["Evidence for pos"]) == pytest.approx(scores["evidence_pos"], rel=0.02)
    assert float(said["Attention"][:-1]) == pytest.approx(12 * scores["attention"], abs=0.06)
    page.mouse.move(0, 0)
    page.keyboard.press("h")
    expect(page.locator(".scores canvas")).to_have_count(0)
    assert red[0] > red[2] + 40 and colours_at(page, (x, y))[0] == pytest.approx(PURPLE, abs=30)

    navigator = page.locator(".navigator").bounding_box()
    page.mouse.click(navigator["x"] + 0.25 * navigator["width"], navigator["y"] + 0.75 * navigator["height"])
    page.wait_for_url(re.compile(r"x=6[0-8]&y=14[0-8]&"))
    page.check("#mask")
    expect(page.locator("#legend")).to_contain_text("Not tissue")
    page.wait_for_function("() => document.querySelector('img.mask')?.naturalWidth == 256")


def test_regions_and_clusters_are_layers(slides, tmp_path, visit, no_reports):
    x, y = slides.table.set_index("slide").loc["s0-3", ["x", "y"]]
    qupath(tmp_path / "regions" / "s0-3.geojson", feature(shapely.box(x, y, x + 64, y + 64), "Tumor"))
    options = {"regions": tmp_path / "regions", "whole_slides": True, "pages": False, "out": tmp_path / "predicted"}
    predicted = slidemix.predict(slides.run, slides.input / "s0-3.tiff", **options)
    atlas = slidemix.explore(slides.run.path / "features", clusters=2, cluster_names="2=lesion", out=tmp_path / "atlas")
    with slidemix.view(predicted, atlas=atlas.path) as viewer:
        page = visit(viewer.url + "#case=s0-3&layer=clusters")
        page.check("#regions")
        expect(page.locator("#legend .figures > span")).to_have_text(
            ["Cluster 1", "92%", "2: lesion", "8%", "Tumor", ""]
        )
        shown(page, "s0-3")
        drawn = page.locator("path.region").evaluate("(path) => path.getBoundingClientRect().toJSON()")
        corners = [*screen_point(page, x, y), *screen_point(page, x + 64, y + 64)]
        assert [drawn[side] for side in ("left", "top", "right", "bottom")] == pytest.approx(corners, abs=3)
        page.fill("#opacity", "1")
        lesion, other = colours_at(page, (x + 32, y + 32), ((x + 96) % 256, y + 32))
        assert np.allclose([other, lesion], cluster_colours(2), atol=25)
        page.close()


def test_similar_tiles_lead_to_other_patients_lesions(slides, slide_viewer, visit):
    page = visit(slide_viewer.url + "#case=s0-3")
    page.locator("#strip-cards a").first.click()
    page.click("#find-similar")
    expect(page.locator("#strip-cards a")).to_have_count(24)
    found = page.locator("#strip-cards .quiet").all_inner_texts()
    assert set(found[:8]) == set(slides.table.query("diagnosis == 'pos' and slide != 's0-3'")["slide"])
    page.locator("#strip-cards a").first.click()
    place, planted = shown(page, found[0]), slides.table.set_index("slide").loc[found[0]]
    assert [float(place[axis]) for axis in "xy"] == pytest.approx([planted["x"] + 32, planted["y"] + 32], abs=1)


def test_a_smear_is_a_gallery_whose_cells_open_whole(cells, visit):
    scores = cells.run.instances("Patient 1").assign(name=lambda table: table["source"].str.removeprefix("Patient 1/"))
    with slidemix.view(cells.run) as viewer:
        page = visit(viewer.url + "#case=Patient+1")
        names = page.locator("#gallery .quiet")
        expect(names).to_have_text(scores.sort_values("evidence_pos", ascending=False)["name"].tolist())
        page.select_option("#layer", "attention")
        page.select_option("#order", "lowest")
        expect(names).to_have_text(order := scores.sort_values("attention")["name"].tolist())
        page.locator("#gallery a").nth(2).click()
        expect(page.locator("#close-up-name")).to_have_text(order[2])
        page.keyboard.press("ArrowRight")
        expect(page.locator("#close-up-name")).to_have_text(order[3])
        page.reload()
        picture = page.locator("#close-up-map img")
        expect(picture).to_have_attribute("alt", order[3])
        assert picture.bounding_box()["width"] > 300
        served = Image.open(BytesIO(page.request.get(viewer.url + picture.get_attribute("src")).body()))
        assert np.array_equal(served, Image.open(cells.input / "Patient 1" / order[3]))
        page.close()


def test_the_list_finds_sorts_and_filters_thousands_of_cases(slides, visit):
    p = np.random.default_rng(0).uniform(size=5000)
    table = pd.DataFrame({"id": [f"case-{i}" for i in range(5000)], "label": ["neg", "pos"] * 2500, "p_pos": p})
    table = table.assign(p_neg=1 - p, predicted=np.where(p > 0.5, "pos", "neg"), unfamiliar=table.index % 7 == 0)
    with slidemix.view(slides.run) as viewer:
        saved = viewer.cases.listed[0].saved
        viewer.cases.listed[:] = [ListedCase(row["id"], row, saved=saved) for row in table.to_dict("records")]
        page = visit(viewer.url + "#case=case-4000")
        shown(page, "case-4000")
        expect(page.locator("nav [aria-current=true]")).to_be_in_viewport()
        assert page.locator("nav a").count() < 50

        def listed(expected):
            expect(page.locator("#count")).to_have_text(f"{len(expected):,} of 5,000 cases")
            assert page.locator("nav b").all_inner_texts()[:5] == expected["id"].tolist()[:5]

        table["confidence"] = np.maximum(p, 1 - p)
        errors = table.query("label != predicted").sort_values("confidence", ascending=False)
        page.select_option("#sort", "error")
        page.select_option("#outcome", "wrong")
        listed(errors)
        page.select_option("#flag", "out of distribution")
        page.select_option("#confidence", "low")
        listed(errors := errors.query("unfamiliar and confidence < 0.7"))
        page.fill("#search", "CASE-1")
        listed(errors := errors[errors["id"].str.startswith("case-1")])
        for key in ("Escape", "n", "n", "n", "p"):
            page.keyboard.press(key)
        shown(page, errors["id"].iloc[1])
        page.close()


def test_verdicts_survive_two_tabs_and_stay_text(tmp_path, visit, no_reports):
    table = feature_cohort(tmp_path / "f", 8, classes=("no", MARKUP))
    table["patient"] = ["</script><b> &x=1", *table["patient"][1:]]
    options = {"model": "linear-probe", "folds": 2, "seeds": 1}
    run = slidemix.train(tmp_path / "f", table, label="diagnosis", out=tmp_path / "run", **options)
    with slidemix.view(run) as viewer:
        first, second = visit(viewer.url), visit(viewer.url, expected=("Failed to load resource",))
        for page in (first, second):
            shown(page, "</script><b> &x=1")
            page.fill("#reviewer", "A")
        expect(first.locator("#probabilities")).to_contain_text(MARKUP)
        first.fill("#note", MARKUP)
        first.get_by_role("button", name="Disagree").click()
        expect(first.locator("#saved")).to_have_text("Saved")
        second.fill("#note", "=1+1")
        expect(second.locator("#note")).to_have_value(f"{MARKUP}\n=1+1")
        expect(second.locator("[aria-pressed=true]")).to_have_text("Disagree")

        second.route("**/verdict", lambda route: route.fulfill(status=507, json={"refusal": "The disk is full."}))
        second.locator("nav a", has_text="P03").click()
        shown(second, "P03")
        second.fill("#note", "typed just before leaving")
        second.locator("nav a", has_text="P04").click()
        shown(second, "P04")
        expect(second.locator("#unsaved")).to_contain_text("P03 are not saved")
        expect(second.locator("#note")).to_have_value("")
        second.unroute("**/verdict")
        with second.expect_download() as download:
            second.click("#export")
        expect(second.locator("#unsaved")).to_be_hidden()
        shutil.copy(download.value.path(), tmp_path / "verdicts.xlsx")
        for page in (first, second):
            page.close()
    exported = pd.read_excel(tmp_path / "verdicts.xlsx", index_col="id", engine="openpyxl", keep_default_na=False)
    assert exported.loc["</script><b> &x=1", ["verdict", "note"]].tolist() == ["disagree", f"{MARKUP}\n=1+1"]
    assert exported["note"].tolist()[1:] == ["", "", "typed just before leaving", "", "", "", ""]


def test_a_huge_slide_keeps_its_overlay_on_the_tissue(features, tmp_path, visit, no_reports):
    """One dark tile among pink ones near the far corner, seen through a folder of predictions."""
    (width, height), side, (left, top) = (100_000, 60_000), 512, (193 * 512, 114 * 512)
    coords = np.array([(left + side * i, top + side * j) for j in (0, 1) for i in (0, 1)])
    (tmp_path / "slides").mkdir()
    with tifffile.TiffWriter(tmp_path / "slides" / "huge.tiff") as file:
        for level in (1, 64):
            shape, tile = (height // level, width // level, 3), (side, side)
            grid = [(x, y) for y in range(0, shape[0], side) for x in range(0, shape[1], side)]
            painted = {tuple(corner): PURPLE if i == 3 else PINK for i, corner in enumerate(coords.tolist())}
            painted[0, 0] = GLASS
            tiles = (
                np.full((*tile, 3), painted[position], np.uint8) if position in painted else None for position in grid
            )
            file.write(
                tiles, shape=shape, dtype=np.uint8, tile=tile, compression="zlib", subfiletype=level > 1, metadata=None
            )
    bag = np.zeros((4, 8))
    bag[3, 1] = 8
    write_bag(tmp_path / "new" / "huge.h5", bag, coords)
    predicted = slidemix.predict(features.run, tmp_path / "new", pages=False, out=tmp_path / "predicted")
    with slidemix.view(predicted, slides=tmp_path / "slides", slide_mpp=0.25) as viewer:
        x, y = coords[3]
        page = visit(viewer.url + f"#case=huge&layer=none&x={x + 60}&y={y + 40}&zoom=0")
        shown(page, "huge")
        page.mouse.move(600, 300)
        page.mouse.down()
        page.mouse.move(660, 340, steps=2)
        page.wait_for_timeout(100)  # or it would glide on
        page.mouse.up()
        page.wait_for_url(lambda url: f"x={x + 60}" not in url)
        assert [float(shown(page, "huge")[axis]) for axis in "xy"] == pytest.approx([x, y], abs=1)
        page.mouse.move(0, 0)
        points = (x + 4, y + 4), (x - 4, y + 4), (x + 4, y - 4)
        assert np.allclose(colours_at(page, *points), [PURPLE, PINK, PINK], atol=20)
        page.fill("#opacity", "1")
        page.select_option("#layer", "evidence_pos")
        expect(page.locator(".scores canvas").first).to_be_attached()
        assert [colour[1] < 30 for colour in colours_at(page, *points)] == [True, False, False]
        assert page.inner_text(".scale-bar b") == "20 µm"
        page.close()


def test_further_inputs_class_names_and_drawings_are_shown(slides, tmp_path, visit, no_figures):
    """The further stain is each patient's own slide again, but for one patient, who lacks it."""
    stain = shutil.copytree(slides.run.path / "features", tmp_path / "cd3", ignore=shutil.ignore_patterns("s0-4.h5"))
    table = slides.table.assign(age=40 + slides.table.index)
    options = {"label": "diagnosis", "model": "linear-probe", "folds": 2, "seeds": 1, "clinical": "age"}
    with without_reports():
        run = slidemix.train(
            slides.run.path / "features", table, source={"CD 3": stain}, out=tmp_path / "run", **options
        )
    slidemix.report(run, class_names={"pos": "Tumour"})
    qupath(tmp_path / "drawn" / "s0-3.geojson", feature(shapely.box(0, 0, 64, 64), "Fold"))
    explained = slidemix.explain(
        run, stain / "s0-3.h5", table=table, source={"CD 3": stain}, out=tmp_path / "explained"
    )
    folder = tmp_path / "explained" / "explanations" / "s0-3"
    logit_contributions, tiles = (
        pd.read_csv(folder / name) for name in ("contributions.csv", "source-CD 3/instances.csv")
    )
    with slidemix.view(run, regions=tmp_path / "drawn") as viewer:
        page = visit(viewer.url + "#case=s0-3&regions=1")
        expect(page.locator("#headline")).to_have_text("diagnosis: predicted Tumour, labelled Tumour")
        expect(page.locator("#legend")).to_contain_text("Fold")
        expect(page.locator("#probabilities")).to_contain_text("Every case here has several")
        expect(page.locator(".tag", has_text="uncertain")).to_have_count(0)
        expect(page.locator("#inputs h2")).to_have_text("Evidence for Tumour, by input")
        expect(page.locator("#inputs .column")).to_have_text("age43")
        amounts = [float(text.replace("−", "-")) for text in page.locator(".amount").all_inner_texts()]
        assert amounts[:3] == pytest.approx(logit_contributions["evidence_pos"], abs=0.006)
        page.fill("#reviewer", "A")
        page.get_by_role("button", name="Agree", exact=True).click()
        page.select_option("#source", "CD 3")
        expect(page.locator("#regions")).to_be_hidden()
        page.locator("#strip-cards a").first.click()
        page.wait_for_url(re.compile("row=.*zoom="))
        page.reload()
        place = shown(page, "s0-3")
        assert (place["source"], int(place["row"])) == ("CD 3", tiles["evidence_pos"].idxmax())
        score = page.locator("#selection-scores span").nth(1).inner_text()
        assert float(score) == pytest.approx(tiles["evidence_pos"].max(), rel=0.02)
        assert colours_at(page, (float(place["x"]), float(place["y"])))[0] == pytest.approx(PURPLE, abs=30)
        page.click("#find-similar")
        expect(page.locator("#strip-cards a")).to_have_count(24)
        assert "s0-4" not in page.locator("#strip-cards .quiet").all_inner_texts()
        page.keyboard.press("n")
        expect(page.locator("#notes")).to_contain_text("This case has no CD 3")
        expect(page.locator("#inputs")).to_contain_text("CD 3missing")
        page.close()
    with slidemix.view(run, class_names="Benign,Malignant") as viewer, slidemix.view(explained) as saved:
        page = visit(viewer.url + "#case=s0-3")
        expect(page.locator("#headline")).to_contain_text("predicted Malignant")
        expect(page.locator("[aria-pressed=true]")).to_have_text("Agree")
        expect(page.locator("#verdict-notice")).to_be_hidden()
        page.close()
        page = visit(saved.url + "#case=s0-3&source=CD+3")
        expect(page.locator("#strip-cards span").first).to_have_text(score)
        page.close()
