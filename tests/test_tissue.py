"""Which tiles are kept: tissue of any stain, and no glass, ink, bubble or fill."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw
from scipy import ndimage

import slidemix
from slidemix.core.errors import InputError, SlidemixError
from slidemix.io.slides.config import TilingConfig
from slidemix.io.slides.opening import open_slide, scan_mpp
from slidemix.io.slides.pixels import dilated, eroded
from slidemix.io.slides.tiling import plan_tiles

from generated import GLASS, PINK, PURPLE, glass, tissue, write_pyramid

pytestmark = pytest.mark.usefixtures("no_figures")

HAEMATOXYLIN, DAB = (150, 165, 205), (150, 105, 70)


def plan(tmp_path, pixels, scan=2.0, **tiling):
    """Tiles of 64 px, which at 2 µm/px are the usual 128 µm."""
    write_pyramid(tmp_path / "s.tiff", pixels, scan, compression=None)
    with open_slide(tmp_path / "s.tiff") as slide:
        return plan_tiles(slide, scan_mpp(slide, None, None), TilingConfig(**({"mpp": 2.0, "tile_px": 64} | tiling)))


def grid(planned):
    return {(x // 64, y // 64) for x, y in planned.coords.tolist()}


def block(columns, rows):
    return {(x, y) for x in range(*columns) for y in range(*rows)}


@pytest.mark.parametrize("colour", [PINK, (232, 220, 233), (110, 150, 215)], ids=["eosin", "faded", "trichrome"])
def test_tissue_beside_dark_tissue(tmp_path, colour):
    pixels = glass(640, 1280)
    pixels[128:512, 128:512], pixels[128:512, 768:1152] = (
        tissue(1536, 1536, colour)[::4, ::4],
        tissue(384, 384, PURPLE),
    )
    planned = plan(tmp_path, pixels)
    assert grid(planned) == block((2, 8), (2, 8)) | block((12, 18), (2, 8))
    assert planned.dropped == {"background": 200 - 72, "ink": 0}


@pytest.mark.parametrize("colour", [PINK, (232, 220, 233)])
def test_a_field_that_is_all_tissue(tmp_path, colour):
    assert len(plan(tmp_path, tissue(320, 320, colour, grain=6)).coords) == 25


def test_a_one_millimetre_biopsy_on_a_large_slide(tmp_path):
    pixels = glass(2560, 5120)  # 20 × 41 mm
    pixels[1280:1408, 640:768] = tissue(128, 128)
    assert len(plan(tmp_path, pixels, scan=8.0, mpp=8.0, tile_px=16).coords) == 8 * 8


def test_fat(tmp_path):
    picture = Image.fromarray(glass(640, 640))
    for at in range(128, 513, 48):  # cells of 96 µm with pale walls of 2 µm
        ImageDraw.Draw(picture).line([(at, 128), (at, 511)], (228, 205, 228))
        ImageDraw.Draw(picture).line([(128, at), (511, at)], (228, 205, 228))
    assert grid(plan(tmp_path, np.asarray(picture))) == block((2, 8), (2, 8))


@pytest.mark.parametrize("pen", [(30, 60, 170), (120, 160, 230), (20, 130, 90), (25, 25, 30), (220, 50, 60)])
def test_pen_marks_and_coverslip_edges_are_not_tissue(tmp_path, pen):
    pixels = glass(640, 1280)
    pixels[128:512, 128:512] = tissue(384, 384)
    pixels[64:576, 780:880] = tissue(512, 100, pen, grain=3)
    pixels[:, 1160:1180] = 120
    planned = plan(tmp_path, pixels)
    assert grid(planned) == block((2, 8), (2, 8)) and planned.dropped["ink"] >= 16
    assert plan(tmp_path, pixels, tissue="keep-ink").dropped["ink"] == 0


def test_tissue_with_ink_on_every_tile_is_not_called_blank(tmp_path):
    pixels = tissue(64, 256)
    pixels[:20] = 20
    with pytest.raises(InputError, match=r"has ink on it.*keep-ink"):
        plan(tmp_path, pixels)
    assert len(plan(tmp_path, pixels, tissue="keep-ink").coords) == 4


@pytest.mark.parametrize("tint", [GLASS, (255, 255, 255), (235, 232, 220)])
def test_a_blank_slide_says_so(tmp_path, tint):
    pixels = tissue(640, 640, tint, grain=1)
    pixels[300:306, 300:306] = PURPLE  # dust
    with pytest.raises(InputError, match="blank"):
        plan(tmp_path, pixels)
    assert len(plan(tmp_path, pixels, tissue="all").coords) == 100


def test_fluorescence_is_named(tmp_path):
    pixels = np.zeros((640, 640, 3), np.uint8)
    pixels[100:300, 100:300] = tissue(200, 200, (10, 40, 200))
    with pytest.raises(InputError, match="fluorescence"):
        plan(tmp_path, pixels)
    tifffile.imwrite(tmp_path / "f.ome.tif", np.ones((4, 300, 300), np.uint16), metadata={"axes": "CYX"})
    with pytest.raises(InputError, match="fluorescence"):
        open_slide(tmp_path / "f.ome.tif")


def test_overlap(tmp_path):
    assert plan(tmp_path, tissue(128, 192), overlap=0.5).coords.tolist() == [
        [x, y] for y in (0, 32, 64) for x in range(0, 129, 32)
    ]


def test_coarse_scans_are_enlarged_up_to_a_half(tmp_path):
    planned = plan(tmp_path, tissue(300, 300), scan=3.0)
    assert (planned.enlargement, planned.level0_tile_px) == (pytest.approx(1.5), (43, 43))
    with pytest.raises(InputError, match="too coarse"):
        plan(tmp_path, tissue(300, 300), scan=3.1)
    with pytest.raises(InputError, match="smaller than one tile"):
        plan(tmp_path, tissue(40, 300))


@cache
def grain():
    return tissue(2048, 2560, (128, 128, 128))[::4, ::4] - np.int16(128)


def section(colour=PINK):
    """At 8 µm/px, where a tile is 16 px: 5 × 4 mm of tissue, in tiles 4 to 44 across and 4 to 36 down."""
    pixels = glass(640, 960)
    pixels[64:576, 64:704] = (colour + grain()).clip(0, 254)
    return pixels


def coarse_tiles(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "s.tif", pixels)
    with open_slide(tmp_path / "s.tif") as slide:
        return set(map(tuple, (plan_tiles(slide, (8, 8), TilingConfig(mpp=8, tile_px=16)).coords // 16).tolist()))


def drawn(shape, *arguments, **options):
    picture = Image.new("1", (960, 640))
    getattr(ImageDraw.Draw(picture), shape)(*arguments, **options)
    return np.asarray(picture)


def touching(mask, share=0.0):
    return {(x, y) for y, x in np.argwhere(mask.reshape(40, 16, 60, 16).mean(axis=(1, 3)) > share).tolist()}


PENS = {  # the share of the light that each lets through
    "blue": (0.15, 0.35, 0.85),
    "pale blue": (0.5, 0.68, 0.95),
    "violet": (0.4, 0.2, 0.72),
    "blue-violet": (0.28, 0.2, 0.72),
    "green": (0.25, 0.7, 0.5),
    "red": (0.95, 0.25, 0.3),
    "black": (0.15, 0.12, 0.15),
    "faded black": (0.55, 0.52, 0.55),
}


@pytest.mark.parametrize("pen", PENS)
@pytest.mark.parametrize("stain", [PINK, HAEMATOXYLIN, DAB], ids=["eosin", "haematoxylin", "DAB"])
def test_a_circle_and_a_dot_drawn_over_the_tissue(tmp_path, pen, stain):
    ink = drawn("ellipse", (380, 130, 860, 510), outline=1, width=40) | drawn("ellipse", (150, 280, 220, 350), fill=1)
    pixels = section(stain)
    pixels[ink] = pixels[ink] * PENS[pen]
    kept = coarse_tiles(tmp_path, pixels)
    assert not kept & touching(ink, 0.25)
    clean = block((4, 44), (4, 36)) - touching(dilated(ink, 8))
    assert len(clean - kept) < 0.01 * len(clean) and kept <= block((4, 44), (4, 36))


@pytest.mark.parametrize(
    ("stain", "pen"),
    [((110, 150, 215), PENS["blue"]), ((140, 110, 190), PENS["violet"]), (PINK, (0.5, 0.2, 0.55))],
    ids=["blue on trichrome", "violet on lymphoid tissue", "purple on eosin"],
)
def test_a_circle_in_the_colour_of_a_stain(tmp_path, stain, pen):
    ink = drawn("ellipse", (380, 130, 860, 510), outline=1, width=40)
    pixels = section(stain)
    pixels[ink] = pixels[ink] * pen
    kept = coarse_tiles(tmp_path, pixels)
    assert not kept & touching(ink, 0.25)
    assert block((4, 44), (4, 36)) - touching(dilated(ink, 24)) <= kept


@pytest.mark.parametrize("stain", [PURPLE, (90, 60, 150), (110, 150, 215)])
def test_needle_cores_are_not_strokes(tmp_path, stain):
    pixels = glass(640, 960)
    for top in (128, 320):
        pixels[top : top + 32, 64:704] = section(stain)[top : top + 32, 64:704]
    assert coarse_tiles(tmp_path, pixels) == block((4, 44), (8, 10)) | block((4, 44), (20, 22))


@pytest.mark.parametrize(
    ("stain", "counterstain"),
    [
        (DAB, (224, 223, 233)),
        ((85, 55, 35), HAEMATOXYLIN),
        ((85, 100, 160), HAEMATOXYLIN),
        ((140, 135, 135), (190, 190, 200)),
        ((70, 40, 115), PINK),
    ],
    ids=["pale counterstain", "strong DAB", "lymphoid", "mixed to grey", "dark H&E"],
)
def test_a_dense_band_of_stain_is_not_a_stroke(tmp_path, stain, counterstain):
    pixels = section(counterstain)
    pixels[200:260, 64:704] = section(stain)[200:260, 64:704]
    assert coarse_tiles(tmp_path, pixels) == block((4, 44), (4, 36))


@pytest.mark.parametrize("lesion", [(110, 80, 170), (90, 60, 150), (160, 105, 140), (60, 30, 90), (200, 60, 100)])
def test_a_dense_lesion_is_not_a_dot_of_ink(tmp_path, lesion):
    pixels = tissue(512, 512, grain=5)
    pixels[128:320, 128:320] = tissue(192, 192, lesion, grain=5)
    assert len(plan(tmp_path, pixels).coords) == 64


def test_a_pale_counterstain_with_no_glass_beside_it(tmp_path):
    pixels = np.hstack([tissue(128, 128, DAB), tissue(128, 128, (222, 221, 234), grain=5)])
    assert len(plan(tmp_path, pixels).coords) == 8


@pytest.mark.parametrize("colour", [(150, 138, 122), (110, 96, 80), (200, 192, 180)])
def test_a_bubbles_rim(tmp_path, colour):
    pixels = section()
    for top, width in ((10, 3), (220, 8), (430, 25)):
        pixels[drawn("ellipse", (740, top, 930, top + 190), outline=1, width=width)] = colour
    assert coarse_tiles(tmp_path, pixels) == block((4, 44), (4, 36))


@pytest.mark.parametrize("tint", [(0.97, 0.93, 0.99), (0.9, 0.95, 1.0), (1.0, 0.97, 0.86), (0.7, 0.68, 0.64)])
@pytest.mark.parametrize("fill", [None, 0, 255])
def test_tinted_or_dim_glass_and_the_fill_around_it(tmp_path, tint, fill):
    pixels = glass(640, 1280)
    pixels[128:384, :256] = tissue(256, 256)
    pixels = (pixels * tint + np.random.default_rng(0).normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
    if fill is not None:
        pixels[384:], pixels[:, 448:] = fill, fill
    planned = plan(tmp_path, pixels)
    assert grid(planned) == block((0, 4), (2, 6)) and not planned.dropped["ink"]


def test_ycbcr_pixels_called_rgb_fail_by_name(tmp_path):
    with pytest.raises(InputError, match="YCbCr"):
        coarse_tiles(tmp_path, np.asarray(Image.fromarray(section()).convert("YCbCr")))


def test_features_of_the_earlier_rule_are_neither_reused_nor_mixed_in(tmp_path):
    old = shutil.copytree(Path(__file__).parent / "formats" / "1", tmp_path / "old")
    options = {"encoder": "generated/tiny", "weights": old / "encoder", "tile_px": 64, "icc_profile": "ignored"}
    with pytest.raises(SlidemixError, match=r"tissue_rule 1 against 3.*--overwrite"):
        slidemix.embed(old / "s0-1.tiff", out=old / "run" / "features", **options)
    slidemix.embed(old / "s0-1.tiff", out=tmp_path / "new", **options)
    assert len(slidemix.predict(old / "run", tmp_path / "new", out=tmp_path / "one").predictions) == 1
    shutil.copy(old / "run" / "features" / "s0-2.h5", tmp_path / "new")
    with pytest.raises(SlidemixError, match="tissue_rule"):
        slidemix.predict(old / "run", tmp_path / "new", out=tmp_path / "both")


@given(arrays(np.uint8, st.tuples(st.integers(1, 20), st.integers(1, 20))), st.integers(0, 9))
def test_morphology_is_scipys(image, radius):
    assert np.array_equal(dilated(image, radius), ndimage.maximum_filter(image, 2 * radius + 1, mode="nearest"))
    assert np.array_equal(eroded(image, radius), ndimage.minimum_filter(image, 2 * radius + 1, mode="nearest"))
