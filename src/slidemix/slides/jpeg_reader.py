"""Aperio and plain pyramidal TIFF, whose JPEG tiles can be decoded straight to a smaller size."""

from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import tifffile
from PIL import Image

from slidemix.slides.openslide_reader import OpenSlideReader

VENDORS = ("aperio", "generic-tiff")
COLOUR_SPACES = {tifffile.PHOTOMETRIC.RGB: "RGB", tifffile.PHOTOMETRIC.YCBCR: "YCbCr"}
START, END = b"\xff\xd8", b"\xff\xd9"
CACHED_TILES = 1024


class JpegTiffReader(OpenSlideReader):
    """Edges, gaps, damage and other compressions are left to OpenSlide."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = tifffile.TiffFile(path)
        self._file.filehandle.set_lock(True)
        pages = {page.shape: page for page in reversed(list(self._file.pages)) if _is_tiled_jpeg(page)}
        self._pages: list[Any] = [pages.get((height, width, 3)) for width, height in self._slide.level_dimensions]
        self._tile = lru_cache(CACHED_TILES)(self._decode)

    def read_reduced(self, level0_x: int, level0_y: int, level: int, size: tuple[int, int], factor: int) -> Image.Image:
        page, scale = self._pages[level], self.downsamples[level] * factor
        left, top = round(level0_x / scale), round(level0_y / scale)
        right, bottom = left + size[0], top + size[1]
        if page and min(left, top) >= 0 and right * factor <= page.imagewidth and bottom * factor <= page.imagelength:
            width, height = page.tilewidth // factor, page.tilelength // factor
            places = product(range(top // height, -(-bottom // height)), range(left // width, -(-right // width)))
            picture = Image.new("RGB", size)
            for row, column in places:
                if (tile := self._tile(level, row * page.chunked[1] + column, factor)) is None:
                    break
                picture.paste(tile, (column * width - left, row * height - top))
            else:
                return picture
        return super().read_reduced(level0_x, level0_y, level, size, factor)

    def _decode(self, level: int, index: int, factor: int) -> Image.Image | None:
        page, handle = self._pages[level], self._file.filehandle
        with handle.lock:
            handle.seek(page.dataoffsets[index])
            data = handle.read(page.databytecounts[index])
        if not (data.startswith(START) and data.endswith(END)):
            return None
        stream = (page.jpegtables or START).removesuffix(END) + data.removeprefix(START)
        try:
            size = page.tilewidth // factor, page.tilelength // factor
            # Aperio's RGB tiles carry no mark of their colour space, so the decoder must be told.
            return Image.frombytes("RGB", size, stream, "jpeg", "RGB", COLOUR_SPACES[page.photometric], factor, 0)
        except ValueError:
            return None

    def close(self) -> None:
        self._tile.cache_clear()
        self._file.close()
        super().close()


def _is_tiled_jpeg(page: Any) -> bool:
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG and page.photometric in COLOUR_SPACES
    return bool(is_jpeg and page.is_tiled and page.bitspersample == 8 and not (page.tilewidth | page.tilelength) % 8)
