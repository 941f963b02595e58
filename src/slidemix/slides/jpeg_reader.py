"""Aperio and plain pyramidal TIFF, whose finest JPEG tiles are decoded straight to RGB: OpenSlide's pixels, sooner."""

from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import simplejpeg
import tifffile
from PIL import Image

from slidemix.slides.openslide_reader import OpenSlideReader

VENDORS = ("aperio", "generic-tiff")
COLOUR_SPACES = {tifffile.PHOTOMETRIC.RGB: "RGB", tifffile.PHOTOMETRIC.YCBCR: "YCbCr"}
START = b"\xff\xd8"
IS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"  # Aperio's RGB tiles lack this marker
CACHE_PIXELS = 2**25


class JpegTiffReader(OpenSlideReader):
    """Coarser levels, edges, gaps, damage and other compressions are left to OpenSlide."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = tifffile.TiffFile(path)
        self._file.filehandle.set_lock(True)
        page: Any = self._file.pages.first
        is_jpeg = page.is_tiled and page.compression == tifffile.COMPRESSION.JPEG and page.photometric in COLOUR_SPACES
        self._page: Any = page if is_jpeg and page.shape == (*self.level0_size[::-1], 3) else None
        self._tile = lru_cache(CACHE_PIXELS // max(1, page.tilewidth * page.tilelength))(self._decode)

    def read_level(self, level0_x: int, level0_y: int, level: int, size: tuple[int, int]) -> Image.Image:
        page, right, bottom = self._page, level0_x + size[0], level0_y + size[1]
        if page and not level and min(level0_x, level0_y, page.imagewidth - right, page.imagelength - bottom) >= 0:
            width, height, picture = page.tilewidth, page.tilelength, Image.new("RGB", size)
            rows, columns = (
                range(level0_y // height, -(-bottom // height)),
                range(level0_x // width, -(-right // width)),
            )
            for row, column in product(rows, columns):
                if (tile := self._tile(row * page.chunked[1] + column)) is None:
                    break
                picture.paste(tile, (column * width - level0_x, row * height - level0_y))
            else:
                return picture
        return super().read_level(level0_x, level0_y, level, size)

    def _decode(self, index: int) -> Image.Image | None:
        page, handle, space = self._page, self._file.filehandle, COLOUR_SPACES[self._page.photometric]
        try:
            with handle.lock:
                handle.seek(page.dataoffsets[index])
                data = handle.read(page.databytecounts[index])
            stream = START + IS_RGB * (space == "RGB") + (page.jpegtables or b"")[2:-2] + data[2:]
            if simplejpeg.decode_jpeg_header(stream)[:3] != (page.tilelength, page.tilewidth, space):
                return None
            return Image.fromarray(simplejpeg.decode_jpeg(stream, strict=True))
        except (ValueError, IndexError):
            return None

    def close(self) -> None:
        self._tile.cache_clear()
        self._file.close()
        super().close()
