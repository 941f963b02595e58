"""The report and the viewer, in a real browser."""

import http.client
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import slidemix

from generated import PURPLE, QUICK, feature_cohort

MARKUP = "<img src=x onerror=alert(1)>$\\frac$"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Open a page, and fail on any error, dialog or request that leaves it."""
    page, problems = browser.new_page(viewport={"width": 1200, "height": 800}), []

    def open_page(url):
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.route(
            "**/*",
            lambda route: (
                route.continue_()
                if route.request.url.startswith(url)
                else (problems.append(route.request.url), route.abort())
            ),
        )
        page.goto(url)
        return page

    yield open_page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    table = feature_cohort(folder / "f", 12, classes=("no", MARKUP), signal=0)
    table["patient"] = ["../../escaped", "</script><b>", *table["patient"][2:]]
    return slidemix.run(
        folder / "f", table.assign(site=MARKUP), label="diagnosis", out=folder / "deep" / "run", **QUICK
    )


def test_report(slides, visit):
    page = visit((slides.run.path / "report.html").as_uri())
    assert page.locator(".card").first.bounding_box()["y"] < 600
    assert (
        f"{slides.run.metrics['targets']['diagnosis']['pooled']['auroc']['value']:.3f}"
        in page.locator(".card").first.inner_text()
    )
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".masks img").count() == 18
    for _ in range(2):
        page.get_by_role("button", name="p_pos").click()
    shown = [float(text) for text in page.locator("#cases tbody td:nth-child(6)").all_inner_texts()]
    assert shown == pytest.approx(sorted(slides.run.predictions["p_pos"], reverse=True), abs=1e-3)
    assert {"roc", "confusion", "learning-curves", "routing"} <= {
        path.stem for path in slides.run.path.glob("figures/*.svg")
    }


def test_users_text_stays_text_in_the_report_and_inside_the_folder(hostile, visit):
    page = visit((hostile.path / "report.html").as_uri())
    assert all(text in page.inner_text("body") for text in (MARKUP, "</script><b>"))
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert (
        len(list(hostile.path.glob("explanations/*/instances.csv")))
        == 12
        == len(list(hostile.path.parents[1].rglob("instances.csv")))
    )


def test_users_text_stays_text_in_the_viewer(hostile, visit):
    with slidemix.view(hostile) as viewer:
        page = visit(viewer.url)
        page.locator("nav button", has_text="</script><b>").click()
        expect(page.locator("#headline")).to_contain_text(f"</script><b>: labelled {MARKUP}")


def centre_colour(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    pixels = np.asarray(Image.open(BytesIO(page.locator("canvas").screenshot())).convert("RGB"))
    y, x = np.array(pixels.shape[:2]) // 2
    return pixels[y - 100 : y + 100, x - 100 : x + 100].mean((0, 1))


def test_viewer_jumps_to_the_top_tile_and_pans_zooms_and_switches(slides, visit):
    with slidemix.view(slides.run) as viewer:
        page = visit(viewer.url)
        page.locator("nav button", has_text="s0-3").click()
        expect(page.locator("#headline")).to_contain_text("s0-3: labelled pos")
        assert [text.split()[0] for text in page.locator("#layer option").all_inner_texts()] == [
            "Evidence",
            "Attention",
            "Expert",
            "Expert",
            "Evidence",
        ]
        with page.expect_response("**/tile/3/0/0/0/0"):
            page.locator("#top button").first.click()
        page.fill("#opacity", "0")
        assert centre_colour(page) == pytest.approx(PURPLE, abs=15)
        page.fill("#opacity", "1")
        red = centre_colour(page)
        page.select_option("#layer", label="Evidence for neg")
        assert red[0] > red[2] and centre_colour(page)[0] < centre_colour(page)[2]
        page.fill("#opacity", "0")
        page.mouse.move(700, 400)
        page.mouse.wheel(0, 700)
        zoomed_out = centre_colour(page)
        assert zoomed_out[0] > PURPLE[0] + 50
        page.mouse.down()
        page.mouse.move(1150, 650)
        page.mouse.up()
        assert centre_colour(page)[1] > zoomed_out[1] + 10
        page.wait_for_load_state("networkidle")


def test_viewer_shows_a_gallery_for_smears(cells, visit):
    with slidemix.view(cells.run) as viewer:
        page = visit(viewer.url)
        expect(page.locator("#top.gallery img")).to_have_count(8)
        page.wait_for_load_state("networkidle")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth == 40)")


def test_viewer_serves_only_its_own_cases_to_its_own_name(slides):
    with slidemix.view(slides.run) as viewer:

        def status(path, host=None, secret=f"/{viewer.secret}"):
            connection = http.client.HTTPConnection(*viewer.server_address)
            connection.request("GET", secret + path, headers={"Host": host} if host else {})
            return connection.getresponse().status

        assert viewer.server_address[0] == "127.0.0.1"
        assert [status(path) for path in ("/", "/case/17", "/tile/0/0/1/0/0", "/instance/0/11")] == [200] * 4
        assert [status("/cases", host) for host in ("localhost:9000", "example.test", "localhost.example.test")] == [
            200,
            403,
            403,
        ]
        strangers = [status(path, secret=wrong) for path in ("/", "/cases") for wrong in ("", "/" + viewer.secret[:-1])]
        assert strangers == [403] * 4 and viewer.secret in viewer.url
        outside = (
            "/case/18",
            "/case/-1",
            "/../run.json",
            "/run.json",
            "/tile/0/0/0/5/0",
            "/tile/0/0/99/0/0",
            "/instance/0/12",
            "/case",
        )
        assert {status(path) for path in outside} == {404}


def test_comparison_page(features, tmp_path, visit):
    slidemix.compare(
        features.input, features.table, label="diagnosis", model=["linear-probe", "max"], out=tmp_path, **QUICK
    )
    page = visit((tmp_path / "comparison.html").as_uri())
    assert page.locator("tbody td:first-child").all_inner_texts() == ["linear-probe", "max"]
    assert page.evaluate("document.images[0].naturalWidth") > 0
