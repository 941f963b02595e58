"""Choosing the reader for a file, and deciding whether its pixel size can be believed."""

from pathlib import Path

import tifffile
from openslide import OpenSlide, OpenSlideError

from slidemix.errors import InputError
from slidemix.slides import jpeg_reader, picture_reader
from slidemix.slides.openslide_reader import OpenSlideReader
from slidemix.slides.reader import Slide
from slidemix.slides.tiff_reader import TiffReader

MAX_SIDE_PX = 1_000_000
# 300 dpi, a common default of image software, reads as 85 µm/px.
BELIEVABLE_MPP = (0.02, 40.0)


def open_slide(path: Path) -> Slide:
    try:
        slide = _reader(path)
    except (OpenSlideError, OSError, ValueError, SyntaxError, IndexError) as error:
        raise InputError(f"it cannot be opened ({error}). If it is cut short, copy it again") from error
    if max(slide.level0_size) > MAX_SIDE_PX:
        slide.close()
        raise InputError(f"it is over {MAX_SIDE_PX:,} pixels on a side. Crop it to the tissue")
    return slide


def _reader(path: Path) -> Slide:
    suffix = path.suffix.lower()
    if suffix in picture_reader.FORMATS:
        return picture_reader.PictureReader(path)
    vendor = OpenSlide.detect_format(path)
    # OpenSlide sees only the first page of an OME-TIFF: no pyramid, and no pixel size.
    if vendor and not (vendor == "generic-tiff" and _is_ome(path)):
        return jpeg_reader.JpegTiffReader(path) if vendor in jpeg_reader.VENDORS else OpenSlideReader(path)
    if suffix in (".tif", ".tiff", ".btf", ".qptiff"):
        return TiffReader(path)
    if suffix in (".vsi", ".isyntax", ".i2syntax"):
        raise InputError(f"the {suffix} format is not supported. Export it as OME-TIFF, SVS or DICOM")
    raise InputError(f"it is not a readable {suffix} slide. If it is cut short, copy it again")


def _is_ome(path: Path) -> bool:
    with tifffile.TiffFile(path) as file:
        return file.is_ome


def scan_mpp(slide: Slide, stated: float | None, fallback: float | None) -> tuple[float, float]:
    """The scan's pixel size: as a table states it, else as the file does, else `fallback`."""
    if stated:
        return stated, stated
    if slide.mpp and all(BELIEVABLE_MPP[0] <= mpp <= BELIEVABLE_MPP[1] for mpp in slide.mpp):
        return slide.mpp
    if fallback:
        return fallback, fallback
    found = f"an implausible pixel size of {slide.mpp[0]:.4g} µm" if slide.mpp else "no pixel size"
    raise InputError(
        f"it records {found}. Give the scanner's µm per pixel with --slide-mpp, or in a table column "
        "named slide_mpp (about 0.25 at 40×, 0.5 at 20×)"
    )
