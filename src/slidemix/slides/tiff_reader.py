"""OME-TIFF and flat TIFF, decoding only the tiles or strips that a region touches."""

from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from slidemix.errors import InputError
from slidemix.slides.reader import Slide, as_rgb

COLOUR = tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR
CACHE_BYTES = 256 * 2**20
MAX_SEGMENT_PIXELS = 1_000_000_000
MICRONS = {"µm": 1.0, "μm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}


class TiffReader(Slide):
    def __init__(self, path: Path) -> None:
        self._file = tifffile.TiffFile(path)
        try:
            self._levels = self._colour_levels()
            base = self._levels[0][0].keyframe
            self.mpp = self._ome_mpp() if self._file.is_ome else _tag_mpp(base)
        except Exception:
            self._file.close()
            raise
        self._file.filehandle.set_lock(True)
        self.level0_size = base.imagewidth, base.imagelength
        self.downsamples = tuple(base.imagewidth / pages[0].keyframe.imagewidth for pages in self._levels)
        segment_bytes = int(np.prod(base.chunks)) * base.dtype.itemsize
        self._segment = lru_cache(max(4, CACHE_BYTES // segment_bytes))(self._decode)

    def _colour_levels(self) -> list[list[Any]]:
        """Each level's pages: one in colour, or one each for red, green and blue."""
        series = max(self._file.series, key=lambda series: series.size)
        page = series.keyframe
        coloured = page.samplesperpixel in (3, 4) and page.photometric in COLOUR
        planes = page.samplesperpixel == 1 and series.sizes.get("channel") == 3 and page.dtype == np.uint8
        if not (coloured or planes) or page.dtype not in (np.uint8, np.uint16):
            raise InputError("it is not an 8- or 16-bit colour image: fluorescence and grey scans are not supported")
        if np.prod(page.chunks) > 3 * MAX_SEGMENT_PIXELS:
            raise InputError(f"it stores over {MAX_SEGMENT_PIXELS:,} pixels in one piece. Save it tiled")
        # With focal planes or time points inside each channel, a channel's first page is not its neighbour's next.
        step = int(np.prod(series.shape[series.axes.index("C") + 1 : -2])) if planes else 1
        return [[level.pages[i * step] for i in range(3 if planes else 1)] for level in series.levels]

    def _ome_mpp(self) -> tuple[float, float] | None:
        images = tifffile.xml2dict(self._file.ome_metadata or "")["OME"]["Image"]
        images = images if isinstance(images, list) else [images]
        pixels = max((image["Pixels"] for image in images), key=lambda p: p["SizeX"] * p["SizeY"])
        scale = pixels.get("PhysicalSizeX")
        if scale and (scenes := sum(image["Pixels"].get("PhysicalSizeX") == scale for image in images)) > 1:
            raise InputError(f"it holds {scenes} scenes, and only one would be read. Export each as a file of its own")
        try:
            x, y = (
                float(pixels[f"PhysicalSize{axis}"]) * MICRONS[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
                for axis in "XY"
            )
        except KeyError:
            return None
        return x, y

    def _decode(self, level: int, page_number: int, index: int) -> np.ndarray | None:
        page = self._levels[level][page_number]
        if not page.databytecounts[index]:
            return None  # never scanned
        with self._file.filehandle.lock:
            self._file.filehandle.seek(page.dataoffsets[index])
            data = self._file.filehandle.read(page.databytecounts[index])
        try:
            if len(data) < page.databytecounts[index]:
                raise ValueError("the file ends early")
            if page.keyframe.compression == tifffile.COMPRESSION.JPEG and page.keyframe.bitspersample == 8:
                # tifffile's decoder paints over corrupt data. This one refuses it, and is quick at its smallest size.
                stream = page.jpegtables[:-2] + data[2:] if page.jpegtables else data
                simplejpeg.decode_jpeg(stream, min_height=1, min_width=1, min_factor=8, strict=True)
            pixels = page.keyframe.decode(data, index, jpegtables=page.jpegtables)[0][0]
        except (ValueError, RuntimeError) as error:
            raise InputError(f"its image data is damaged ({error}). Copy or scan it again") from error
        return (pixels >> 8).astype(np.uint8) if pixels.dtype.itemsize == 2 else pixels

    def read_level(self, level0_x: int, level0_y: int, level: int, size: tuple[int, int]) -> Image.Image:
        pages = self._levels[level]
        page = pages[0].keyframe
        left, top = round(level0_x / self.downsamples[level]), round(level0_y / self.downsamples[level])
        right, bottom = min(left + size[0], page.imagewidth), min(top + size[1], page.imagelength)
        step_y, step_x = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
        across, down = -(-page.imagewidth // step_x), -(-page.imagelength // step_y)
        planes, samples = page.shaped[0], page.shaped[-1]
        canvas = np.full((size[1], size[0], len(pages) * planes * samples), 255, np.uint8)
        rows = range(max(top, 0) // step_y, -(-bottom // step_y))
        columns = range(max(left, 0) // step_x, -(-right // step_x))
        for number, plane, row, column in product(range(len(pages)), range(planes), rows, columns):
            segment = self._segment(level, number, (plane * down + row) * across + column)
            if segment is not None:
                x, y, channel = column * step_x, row * step_y, number + plane
                x0, x1, y0, y1 = max(x, left), min(x + step_x, right), max(y, top), min(y + step_y, bottom)
                canvas[y0 - top : y1 - top, x0 - left : x1 - left, channel : channel + samples] = segment[
                    y0 - y : y1 - y, x0 - x : x1 - x
                ]
        return as_rgb(Image.fromarray(canvas))

    def close(self) -> None:
        self._segment.cache_clear()
        self._file.close()


def _tag_mpp(page: Any) -> tuple[float, float] | None:
    if "XResolution" not in page.tags or page.resolutionunit == tifffile.RESUNIT.NONE:
        return None
    per_micron_x, per_micron_y = page.get_resolution(tifffile.RESUNIT.MICROMETER)
    return (1 / per_micron_x, 1 / per_micron_y) if per_micron_x and per_micron_y else None
