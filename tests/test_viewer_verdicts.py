"""No click, key, colleague or stopped viewer loses a verdict or changes what a colour means, in a real browser."""

import json
import shutil
from io import BytesIO

import pandas as pd
import pytest
from playwright.sync_api import Error, expect
from test_viewer import shown

import slidemix
from slidemix.runs.reviews import Opinion, Reviews
from slidemix.viewer.verdicts import Change, save_review

UNREACHED = ("Failed to load resource", "beforeunload")


@pytest.fixture
def run(slides, tmp_path):
    return shutil.copytree(slides.run.path, tmp_path / "run")


def saved(run):
    """Each case's last line, read without slidemix."""
    lines = map(json.loads, (run / "verdicts.jsonl").read_text().splitlines())
    return {line["id"]: ([line["verdict"], *line.get("rivals", [])], line["note"]) for line in lines}


def opened(visit, viewer, case="s0-0"):
    page = visit(f"{viewer.url}#case={case}", expected=UNREACHED)
    shown(page, case)
    page.fill("#reviewer", "A")
    return page


def judge(page, verdict, status="Saved"):
    page.click(f"#verdicts [value={verdict}]")
    expect(page.locator("#saved")).to_have_text(status)


def test_only_clear_erases_a_verdict_and_keys_judge_no_other_case(run, visit):
    with slidemix.view(run) as viewer:
        page = opened(visit, viewer)
        page.dblclick("#verdicts [value=agree]", delay=100)
        judge(page, "agree")
        assert saved(run) == {"s0-0": (["agree"], "")}
        page.keyboard.press("n")
        shown(page, "s0-1")
        page.keyboard.press("Space")
        page.keyboard.press("n")
        shown(page, "s0-2")
        page.locator("#verdicts [value=unsure]").press("Space")
        page.keyboard.press("n")
        shown(page, "s0-3")
        for key in ("Space", "Enter", "n"):
            page.keyboard.press(key)
        shown(page, "s0-4")
        judge(page, "unusable")
        page.dblclick("#clear-verdict")
        expect(page.locator("#saved")).to_have_text("Saved")
    assert saved(run) == {"s0-0": (["agree"], ""), "s0-2": (["unsure"], ""), "s0-4": ([""], "")}


def test_verdicts_given_without_sight_of_each_other_both_stand(run, visit):
    with slidemix.view(run) as mine, slidemix.view(run) as colleagues:
        first, second = opened(visit, mine), opened(visit, colleagues)
        judge(first, "agree")
        judge(second, "disagree", "Disputed")
        first.fill("#note", "mitoses")
        for page in (first, second):
            expect(page.locator("#verdict-notice")).to_contain_text("Agree, then Disagree")
            expect(page.locator("nav .tag.verdict")).to_have_text("disputed")
        assert saved(run) == {"s0-0": (["agree", "disagree"], "mitoses")}
        row = pd.read_excel(BytesIO(first.request.get(mine.url + "verdicts.xlsx").body()), engine="openpyxl").iloc[0]
        assert (row["verdict"], row["rival verdicts"]) == ("agree", "disagree")

        judge(second, "disagree")
        assert saved(run) == {"s0-0": (["disagree"], "mitoses")}
        first.evaluate("dispatchEvent(new Event('focus'))")
        expect(first.locator("#verdict-notice")).to_contain_text("Agree was changed to Disagree")


@pytest.mark.parametrize("old_page", ["stays", "reloads", "moves"])
def test_edits_made_while_the_viewer_is_stopped_reach_the_next_one(run, visit, old_page):
    with slidemix.view(run) as viewer:
        page = opened(visit, viewer, "s0-3")
        page.fill("#note", "before")
        expect(page.locator("#saved")).to_have_text("Saved")
    page.fill("#note", "before, and after")
    judge(page, "disagree", "Not saved")
    if old_page == "reloads":
        with pytest.raises(Error, match="CONNECTION_REFUSED"):
            page.reload()
        page.close()
    if old_page == "moves":
        with slidemix.view(run), slidemix.view(run) as on_another_port:
            page.route(on_another_port.url + "**", lambda route: route.continue_())
            page.fill("#new-link", on_another_port.url)
            page.get_by_role("button", name="Save there").click()
            page.wait_for_url(on_another_port.url + "**")
            page.fill("#reviewer", "A")
            expect(page.locator("#saved")).to_have_text("Saved")
            assert "drafts" not in shown(page, "s0-3")
            assert saved(run) == {"s0-3": (["disagree"], "before, and after")}
    with slidemix.view(run) as viewer:
        again = opened(visit, viewer, "s0-3")
        expect(again.locator("#saved")).to_have_text("Saved")
        assert saved(run) == {"s0-3": (["disagree"], "before, and after")}
        assert again.evaluate("Object.keys(localStorage)") == ["slidemix reviewer"]
        if old_page == "stays":
            expect(page.locator("#unsaved")).to_be_hidden()
            page.fill("#note", "still typed in the old tab")
            expect(again.locator("#note")).to_have_value("still typed in the old tab")


def test_a_late_edit_keeps_its_case_and_prediction_when_the_results_change(slides, run, visit):
    with slidemix.view(run) as viewer:
        pages = [opened(visit, viewer, case) for case in ("s0-0", "s0-3")]
    for page in pages:
        judge(page, "agree", "Not saved")
    with slidemix.view(run) as viewer:
        del viewer.cases.listed[0]
        viewer.cases.listed[2].prediction["predicted"] = "neg"
        opened(visit, viewer, "s0-5")
        for page in pages:
            expect(page.locator("#unsaved")).to_be_hidden()
    assert {review.id: review.prediction for review in Reviews(run).history} == {"s0-0": "neg", "s0-3": "pos"}


def test_a_save_whose_reply_is_lost_is_applied_once(run, visit):
    with slidemix.view(run) as viewer:
        page = opened(visit, viewer)
        page.route("**/verdict", lambda route: (route.fetch(), route.abort()))
        page.fill("#note", "necro")
        judge(page, "agree", "Not saved")
        page.fill("#note", "necrosis")
        judge(page, "unsure", "Not saved")
        page.unroute("**/verdict")
        page.reload()
        expect(page.locator("#saved")).to_have_text("Saved")
        expect(page.locator("#verdict-notice")).to_be_hidden()
    assert saved(run) == {"s0-0": (["unsure"], "necrosis")}


def test_a_draft_sent_again_undoes_no_later_work_in_a_file_of_0_2_0(tmp_path):
    old = '{"verdict":"agree","note":"a","id":"P1","prediction":"pos","time":"2026-12-01T10:00:00+00:00"}\n'
    (tmp_path / "verdicts.jsonl").write_text(old)
    before = Opinion(verdict="agree", note="a")
    assert json.loads(old).items() <= Reviews(tmp_path).history[0].model_dump().items()
    mine = Change(seen=before, now=Opinion(verdict="unsure", note="ab"), judged_at=1)
    save_review(tmp_path, "P1", "pos", mine)
    save_review(tmp_path, "P1", "pos", Change(seen=mine.now, now=Opinion(verdict="disagree", note="abc")))
    save_review(tmp_path, "P1", "pos", mine)
    assert saved(tmp_path) == {"P1": (["disagree"], "abc")} and len(Reviews(tmp_path).history) == 3


def test_red_stays_the_evidence_for_one_class(slides, tmp_path, visit, no_reports):
    """The cases are predicted neg and pos by turns."""
    table = slides.table.assign(age=40 + slides.table.index)
    options = {"label": "diagnosis", "model": "linear-probe", "folds": 2, "seeds": 1, "clinical": "age"}
    run = slidemix.train(slides.run.path / "features", table, positive="neg", out=tmp_path / "run", **options)
    with slidemix.view(run, class_names={"neg": "Benign", "pos": "Tumour"}) as viewer:
        page = opened(visit, viewer)
        expect(page.locator("#legend")).to_contain_text("red is for Benign")
        page.locator("#strip-cards a").first.click()
        page.click("#find-similar")
        expect(page.locator("#strip-cards a")).to_have_count(24)
        page.select_option("#layer", "evidence_pos")
        expect(page.locator("#legend h2")).to_have_text("Evidence for Tumour")
        other = page.locator("#strip-cards .quiet", has_not_text="s0-0").first
        other.click()
        assert shown(page, other.inner_text())["layer"] == "evidence_pos"
        page.click("#close-similar")
        page.locator("nav a", has_text="s0-2").click()
        for case in ("s0-2", "s0-3", "s0-4", "s0-5"):
            shown(page, case)
            expect(page.locator("#legend")).to_contain_text("red is for Tumour")
            expect(page.locator("#inputs h2")).to_have_text("Evidence for Tumour, by input")
            page.keyboard.press("n")
        shown(page, "s0-6")
        page.keyboard.press("h")
        expect(page.locator("#legend")).to_be_hidden()
        expect(page.locator("#strip-title")).to_have_text("Top tiles by evidence for Tumour")
