"""Reading slides at a true scale, and finding their tissue."""

import numpy as np
import pytest
import tifffile
from openslide import OpenSlide
from PIL import Image, ImageDraw

from slidemix.errors import InputError
from slidemix.slides import opening, reader
from slidemix.slides.cells import read_cell
from slidemix.slides.config import TilingConfig
from slidemix.slides.opening import open_slide, scan_mpp
from slidemix.slides.reader import Region
from slidemix.slides.readers import picture as picture_reader
from slidemix.slides.tiling import plan_tiles

from generated import GLASS, PINK, PURPLE, glass, tissue, write_pyramid

RGB = {"photometric": "rgb"}
OME = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}


def _ome_pyramid(path, pixels):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(pixels, subifds=1, tile=(128, 128), metadata=OME, **RGB)
        file.write(pixels[::2, ::2], subfiletype=1, tile=(128, 128), **RGB)


WRITERS = {
    "pyramid.tiff": lambda path, p: write_pyramid(path, p, 0.5, compression="zlib"),
    "strips.tif": lambda path, p: tifffile.imwrite(
        path, p, rowsperstrip=37, compression="lzw", resolution=(2e4, 2e4), resolutionunit=3
    ),
    "one-piece.tif": lambda path, p: tifffile.imwrite(path, p, resolution=(50800, 50800)),
    "sixteen-bit.tif": lambda path, p: tifffile.imwrite(path, p.astype(np.uint16) * 257, resolution=(50800, 50800)),
    "pyramid.ome.tif": _ome_pyramid,
    "ome-by-another-name.tif": _ome_pyramid,
    "planar.ome.tif": lambda path, p: tifffile.imwrite(
        path, p.transpose(2, 0, 1), tile=(64, 64), metadata=OME, planarconfig="separate", **RGB
    ),
    "channels.ome.tif": lambda path, p: tifffile.imwrite(
        path, p.transpose(2, 0, 1), photometric="minisblack", metadata=OME | {"axes": "CYX"}
    ),
    "focal-planes.ome.tif": lambda path, p: tifffile.imwrite(
        path,
        np.stack([p, p // 2, p // 3, p // 4]).transpose(3, 0, 1, 2),
        photometric="minisblack",
        metadata=OME | {"axes": "CZYX"},
    ),
    "flat.png": lambda path, p: Image.fromarray(p).save(path, dpi=(50800, 50800)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_pixels_and_scale(tmp_path, name):
    pixels = np.random.default_rng(0).integers(0, 256, (301, 417, 3), np.uint8)
    WRITERS[name](tmp_path / name, pixels)
    with open_slide(tmp_path / name) as slide:
        assert slide.level0_size == (417, 301) and slide.mpp == pytest.approx((0.5, 0.5))
        assert np.array_equal(slide.read(Region(100, 50, 200, 240), (200, 240)), pixels[50:290, 100:300])
        beyond = np.asarray(slide.read(Region(400, 290, 40, 40), (40, 40)))
        assert np.array_equal(beyond[:11, :17], pixels[290:, 400:]) and (beyond[11:] == 255).all()


@pytest.mark.parametrize(("space", "subsampling"), [("rgb", (1, 1)), ("ycbcr", (2, 2))])
def test_jpeg_tiles_decoded_directly_equal_openslides(tmp_path, space, subsampling):
    pixels = np.dstack([tissue(700, 900, seed=seed, grain=40)[..., seed] for seed in range(3)])
    coding = {"compression": "jpeg", "compressionargs": {"outcolorspace": space}, "subsampling": subsampling}
    tifffile.imwrite(tmp_path / "s.tiff", pixels, tile=(240, 240), **coding, **RGB)
    with open_slide(tmp_path / "s.tiff") as slide, OpenSlide(tmp_path / "s.tiff") as theirs:
        assert (np.asarray(slide.read(Region(800, 600, 200, 200), (200, 200)))[100:] == 255).all()
        assert type(slide).__name__ == "TiffReader"
        expected = theirs.read_region((201, 97), 0, (699, 400)).convert("RGB")
        assert np.array_equal(slide.read(Region(201, 97, 699, 400), (699, 400)), expected)


def plan(tmp_path, pixels, scan=2.0, **tiling):
    """Tiles of 64 px, which at 2 µm/px are the usual 128 µm."""
    write_pyramid(tmp_path / "s.tiff", pixels, scan, compression="zlib")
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


def test_a_level_of_4_0003_serves_a_fourfold_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "s.tiff") as file:
        file.write(np.zeros((4001, 4001, 3), np.uint8), tile=(256, 256), compression="zlib", metadata=None)
        file.write(np.full((1000, 1000, 3), 99, np.uint8), tile=(256, 256), subfiletype=1, metadata=None)
    with open_slide(tmp_path / "s.tiff") as slide:
        assert slide.downsamples[1] > 4
        assert (np.asarray(slide.read(Region(0, 0, 1024, 1024), (256, 256))) == 99).all()


@pytest.mark.parametrize("name", ["s.tiff", "s.ome.tiff"])
def test_unscanned_areas_are_background(tmp_path, name):
    tiles = (tissue(256, 256) if i == 0 else None for i in range(4))
    tifffile.imwrite(tmp_path / name, tiles, shape=(512, 512, 3), dtype=np.uint8, tile=(256, 256), compression="zlib")
    with open_slide(tmp_path / name) as slide:
        assert (np.asarray(slide.read(Region(256, 256, 256, 256), (64, 64))) == 255).all()


def test_an_overview_is_read_in_bounded_blocks(tmp_path, monkeypatch):
    pixels = tissue(700, 1500)
    tifffile.imwrite(tmp_path / "flat.tif", pixels, tile=(64, 64))
    monkeypatch.setattr(reader, "BLOCK_PX", 200)
    with open_slide(tmp_path / "flat.tif") as slide:
        sizes, read = [], slide.read_level
        monkeypatch.setattr(slide, "read_level", lambda *a: sizes.append(max(a[3])) or read(*a))
        overview = np.asarray(slide.overview(slide.bounds, 5)).astype(int)
    assert max(sizes) <= 205 and np.abs(overview - np.asarray(Image.fromarray(pixels).reduce(5))).mean() < 1


def test_a_flat_jpeg_past_pillows_limit_is_read_and_one_past_ours_is_refused(tmp_path, monkeypatch):
    Image.fromarray(tissue(300, 400)).save(tmp_path / "s.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 30_000)
    with open_slide(tmp_path / "s.jpg") as slide:
        assert len(plan_tiles(slide, (2, 2), TilingConfig(mpp=2, tile_px=100)).coords) == 12
    for module, limit in ((picture_reader, "MAX_PIXELS"), (opening, "MAX_SIDE_PX")):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="over 100 pixels"):
            patch.setattr(module, limit, 100)
            open_slide(tmp_path / "s.jpg")


def test_cell_images_of_any_mode(tmp_path):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    for name, image in {
        "grey.png": Image.fromarray(ramp),
        "deep.png": Image.fromarray(ramp.astype(np.uint16) * 257),
        "deep.tif": Image.fromarray(ramp.astype(np.uint16) * 257),
        "twelve-bit.png": Image.fromarray(ramp.astype(np.uint16) * 16),
        "alpha.png": Image.fromarray(ramp).convert("RGBA"),
        "palette.png": Image.fromarray(ramp).convert("P"),
    }.items():
        image.save(tmp_path / name)
        assert np.array_equal(read_cell(tmp_path / name), np.dstack([ramp] * 3)), name
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    assert (np.asarray(read_cell(tmp_path / "clear.png")) == 255).all()
