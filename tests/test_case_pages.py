"""The page that `predict` writes for each case."""

import base64
import re
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import slidemix
from slidemix.reporting import case_pages

from generated import PURPLE, cell, feature_cohort, slide_cohort, write_bag


def pictures(page):
    found = re.findall(r'<img src="data:image/jpeg;base64,([^"]*)" alt="([^"]*)"', page)
    return {alt: np.asarray(Image.open(BytesIO(base64.b64decode(data))), float) for data, alt in found}


def test_a_slides_page_has_its_result_and_shows_the_planted_tile(slides, tmp_path):
    _, x, y = slide_cohort(tmp_path / "new", 2, seed=1).iloc[1, 1:]
    row = slidemix.predict(slides.run, tmp_path / "new" / "s1-1.tiff", out=tmp_path / "p").predictions.iloc[0]
    page = (tmp_path / "p" / "case-pages" / "s1-1.html").read_text()
    assert "For research use only" in page and "<b>pos</b>" in page and "Prediction set" in page
    assert ("over 99.9%" if row["p_pos"] > 0.999 else f"pos {row['p_pos']:.1%}") in page
    shown = pictures(page)
    assert "from 12 tiles" in page and "Predicted on 2026-03-02 at 09:00" in page and "Against 1" in shown
    assert "The tissue mask of s1-1" in shown
    assert np.abs(shown["Rank 1"].mean((0, 1)) - PURPLE).max() < 12
    heatmap = shown["The heatmap of s1-1"]
    redness = np.asarray(Image.fromarray(np.float32(heatmap[..., 0] - heatmap[..., 2])).resize((4, 3), Image.BOX))
    assert np.unravel_index(redness.argmax(), redness.shape) == (y // 64, x // 64)


def test_the_progress_bar_counts_written_pages_and_ends_with_an_error(features, tmp_path, monkeypatch):
    seen = []

    def counted(cases, *_):
        try:
            for case in cases:
                yield case
                seen.append(len(list((tmp_path / "p" / "case-pages").glob("*.html"))))
        finally:
            seen.append("ended")

    def case_bag(case, *rest, whole=case_pages.case_bag):
        if case.id == "N02":
            raise OSError("unplugged")
        return whole(case, *rest)

    monkeypatch.setattr(case_pages, "counted", counted)
    monkeypatch.setattr(case_pages, "case_bag", case_bag)
    feature_cohort(tmp_path / "new", 5, seed=1, prefix="N")
    with pytest.raises(OSError, match="unplugged") as kept:  # as a notebook keeps the last error
        slidemix.predict(features.run, tmp_path / "new", out=tmp_path / "p")
    assert kept.value and seen == [1, 2, "ended"]


def test_a_smears_page_shows_its_abnormal_cell_first(cells, tmp_path):
    (tmp_path / "new").mkdir()
    for i in range(5):
        cell(7000 + i, abnormal=i == 3).save(tmp_path / "new" / f"{i}.png")
    predicted = slidemix.predict(cells.run, tmp_path / "new", out=tmp_path / "p").predictions["predicted"].item()
    brightness = [
        picture.mean() for picture in pictures((tmp_path / "p" / "case-pages" / "new.html").read_text()).values()
    ]
    assert len(brightness) == 5 and np.argmin(brightness) == (0 if predicted == "pos" else 4)


def test_features_alone_get_a_page_with_their_cautions_and_ids_as_text(features, tmp_path):
    write_bag(tmp_path / "new" / "<i>far.h5", np.full((5, 8), 30))
    shutil.copy(features.input / "P03-1.h5", tmp_path / "new" / "known.h5")
    slidemix.predict(features.run, tmp_path / "new", out=tmp_path / "p")
    far, known = (path.read_text() for path in sorted((tmp_path / "p" / "case-pages").glob("*.html")))
    assert "is out of distribution" in far and "<h1>&lt;i&gt;far</h1>" in far and "no heatmap" in far
    assert "on this patient" in known and "on this patient" not in far
    slidemix.predict(features.run, tmp_path / "new" / "known.h5", out=tmp_path / "p", overwrite=True, pages=False)
    assert not (tmp_path / "p" / "case-pages").exists()
