"""A score is shown only beside the pixels that gave it, and whatever cannot be shown is named."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom import uid
from test_case_pages import pictures
from test_readers import write_dicom
from test_viewer import shown
from test_viewer_server import ask

import slidemix
from slidemix.core.errors import InputError
from slidemix.core.files import content_digest, read_json, write_json
from slidemix.inference.explanations.originals import Original
from slidemix.io.discovery import discover_inputs

from generated import PURPLE, cell, slide_cohort, tissue, write_bag, write_pyramid

pytestmark = pytest.mark.usefixtures("no_reports")

REFUSED = ("Failed to load resource",)


@pytest.fixture
def smear(tmp_path, tiny):
    """One patient's eight cells, with their features in `tmp_path / "f"`."""
    (folder := tmp_path / "new" / "P").mkdir(parents=True)
    for i in range(8):
        cell(9000 + i, abnormal=i < 2).save(folder / f"{i}.png")
    slidemix.embed(tmp_path / "new", out=tmp_path / "f", **tiny)
    return folder


@pytest.fixture
def slide(tmp_path):
    slide_cohort(tmp_path / "new", 2, seed=1)
    return tmp_path / "new" / "s1-1.tiff"


def as_0_2_0_wrote_them(folder):
    for path in folder.glob("explanations/*/explanation.json"):
        summary = read_json(path)
        for view in summary["scenes"]:
            del view["original"], view["fault"], view["features_replaced"]
        write_json(path, summary)


@pytest.mark.parametrize("kind", ["predict", "explain", "explain by 0.2.0"])
def test_the_viewer_withholds_only_the_cells_that_changed_or_went(cells, smear, tmp_path, visit, kind):
    results = getattr(slidemix, kind.split()[0])(cells.run, tmp_path / "f", out=tmp_path / "out")
    if "0.2.0" in kind:
        as_0_2_0_wrote_them(results.path)
    cell(1).save(smear / "0.png")
    (smear / "5.png").unlink()
    cell(9003).save(smear / "3.png", compress_level=0)  # other bytes, and the same pixels
    with slidemix.view(results) as viewer:
        page = visit(viewer.url, expected=REFUSED)
        expect(page.locator("#notes")).to_contain_text("0.png: it has changed")
        expect(page.locator("#notes")).to_contain_text("5.png: it is missing")
        assert set(page.locator("#gallery a:has(em) .quiet").all_inner_texts()) == {"0.png", "5.png"}
        cell(2).save(smear / "1.png")
        statuses = [ask(viewer, f"/cases/0/instances/{row}.png")[0] for row in range(8)]
        assert statuses == [404, 404, 200, 200, 200, 404, 200, 200]
        page.close()


def test_explain_and_case_pages_draw_only_the_cells_that_were_embedded(cells, smear, tmp_path):
    Image.new("RGB", (40, 40), (0, 255, 0)).save(smear / "0.png")
    (smear / "5.png").unlink()
    slidemix.explain(cells.run, tmp_path / "f", out=tmp_path / "e")
    drawn = {Image.open(path).tobytes() for path in (tmp_path / "e" / "explanations" / "P" / "top").glob("*.png")}
    assert drawn == {cell(9000 + i, abnormal=i < 2).tobytes() for i in (1, 2, 3, 4, 6, 7)}
    slidemix.predict(cells.run, tmp_path / "f", out=tmp_path / "p")
    page = (tmp_path / "p" / "case-pages" / "P.html").read_text()
    assert len(pictures(page)) == 6 and "0.png: it has changed" in page and "5.png: it is missing" in page


def test_a_cell_that_was_replaced_and_embedded_again_does_not_get_the_old_score(cells, smear, tmp_path, tiny):
    explained = slidemix.explain(cells.run, tmp_path / "f", out=tmp_path / "e")
    predicted = slidemix.predict(cells.run, tmp_path / "f", out=tmp_path / "p", pages=False)
    cell(1).save(smear / "0.png")
    slidemix.embed(tmp_path / "new", out=tmp_path / "f", **tiny)
    with slidemix.view(explained) as saved, slidemix.view(predicted) as viewer:
        assert ask(saved, "/cases/0")[1]["withoutPicture"] == [0]
        assert "has changed" in ask(viewer, "/cases/0")[1]["refusal"]


@pytest.mark.parametrize(("fate", "said"), [("replaced", "has changed"), ("gone", "is missing")])
def test_a_slide_that_changes_or_goes_while_it_is_viewed_is_named(slides, slide, tmp_path, visit, fate, said):
    explained = slidemix.explain(slides.run, slide, out=tmp_path / "e")
    with slidemix.view(explained) as viewer:
        page = visit(viewer.url, expected=REFUSED)
        shown(page, "s1-1")
        assert ask(viewer, "/cases/0/slides/0/0/0/0.jpg")[0] == 200
        expect(page.locator(".notice:visible")).to_have_count(0)
        (kept := tmp_path / "archive" / slide.name).parent.mkdir()

        def lose_the_slide_once_the_case_is_open(route):
            response = route.fetch()
            slide.rename(kept)
            if fate == "replaced":
                write_pyramid(slide, tissue(192, 256, PURPLE), 0.5)
            route.fulfill(response=response)

        page.route("**/cases/0", lose_the_slide_once_the_case_is_open, times=1)
        page.reload()
        expect(page.locator("#unread")).to_be_visible()
        assert [ask(viewer, f"/cases/0/{path}.jpg")[0] for path in ("slides/0/0/0/0", "instances/0")] == [409, 409]
        page.reload()
        expect(page.locator("#notes")).to_contain_text(said)
        expect(page.locator("#notes")).to_contain_text("only a stored thumbnail")
        page.close()
    with slidemix.view(explained.path.rename(tmp_path / "moved"), slides=kept.parent) as viewer:
        assert ask(viewer, "/cases/0")[1]["notes"] == [] and ask(viewer, "/cases/0/instances/0.png")[0] == 200


def test_explain_draws_a_slide_that_has_come_back(slides, slide, tmp_path, tiny):
    slidemix.embed(slide, out=tmp_path / "f", tile_px=64, **tiny)
    original, top = slide.read_bytes(), tmp_path / "e" / "explanations" / "s1-1" / "top"
    write_pyramid(slide, tissue(192, 256, PURPLE), 0.5)
    slidemix.explain(slides.run, tmp_path / "f", out=tmp_path / "e")
    assert not top.exists()
    slide.write_bytes(original)
    slidemix.explain(slides.run, tmp_path / "f", out=tmp_path / "e")
    assert top.exists()


def test_the_slide_of_another_tools_features_is_the_one_that_was_explained(features, slide, tmp_path):
    write_bag(tmp_path / "f" / "s1-1.h5", np.eye(8)[:2], np.array([(0, 0), (64, 0)]))
    explained = slidemix.explain(features.run, tmp_path / "f", slides=slide.parent, out=tmp_path / "e")
    with slidemix.view(explained) as viewer:
        assert ask(viewer, "/cases/0")[1]["slides"][0]["pixels"]
        write_pyramid(slide, tissue(192, 256, PURPLE), 0.5)
        case = ask(viewer, "/cases/0")[1]
        assert not case["slides"][0]["pixels"] and "has changed" in case["notes"][0]


@pytest.mark.parametrize("name", ["s.mrxs", "s.vsi", "s.dcm"])
def test_every_file_of_a_slide_is_checked(tmp_path, name):
    folder = tmp_path / {"s.mrxs": "s", "s.vsi": "_s_", "s.dcm": ""}[name]
    folder.mkdir(exist_ok=True)
    parts = [tmp_path / name, *(folder / f"t{i}{'.dcm' if name == 's.dcm' else '.dat'}" for i in (2, 10))]
    for seed, part in enumerate(parts):
        write_dicom(part, [tissue(128, 128, seed=seed)], np.ndarray.tobytes, uid.ExplicitVRLittleEndian)
        if name != "s.dcm":
            part.write_bytes(part.read_bytes()[-100:])
    [source] = discover_inputs(tmp_path).inputs
    original = Original(path=source.path, seen="elsewhere", digest=content_digest(source.files))
    original.check_slide(source.path)
    parts[-1].write_bytes(parts[-1].read_bytes()[:-3] + b"new")
    with pytest.raises(InputError, match="has changed"):
        original.check_slide(source.path)
