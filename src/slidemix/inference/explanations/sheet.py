"""A white sheet to lay pictures and text on, pixel for pixel.

matplotlib would resample each picture in floating point, at several times the cost, and draws in one thread only.
"""

import re
import textwrap
import zlib
from dataclasses import dataclass
from functools import cache
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from slidemix.core.files import atomically

BAR_PX, TICK_PX = 10, 4
LEFT_TO_RIGHT = "\u200e"  # or an id in Arabic or Hebrew would move to the far end of its line


@dataclass(frozen=True)
class Lettering:
    """A font among those that come with matplotlib, and its height in pixels."""

    file: str
    px: int

    def width(self, text: str) -> int:
        """Return how many pixels the text takes as one line."""
        return ceil(_font(self).getlength(_one_line(text)))

    def wrap(self, text: str, width: int) -> list[str]:
        """Return the text in lines of no more than `width` pixels."""
        lines = [text]
        while max(map(self.width, lines)) > width:
            lines = textwrap.wrap(text, max(map(len, lines)) - 1, break_on_hyphens=False)
        return lines


HEADLINE, TITLE, SMALL = (
    Lettering("DejaVuSans-Bold.ttf", 17),
    Lettering("DejaVuSans.ttf", 14),
    Lettering("DejaVuSans.ttf", 13),
)


@cache
def _font(lettering: Lettering) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", lettering.file), lettering.px)


def _one_line(text: str) -> str:
    return LEFT_TO_RIGHT + re.sub(r"\s", " ", text)


class Sheet:
    """A picture that is being put together. Positions count pixels from its top left corner."""

    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self._pen = ImageDraw.Draw(self.image)

    def write(self, x: float, baseline: float, text: str, lettering: Lettering, *, centred: bool = False) -> None:
        """Write one line of text, which starts at `x` or is `centred` there."""
        self._pen.text((x, baseline), _one_line(text), "black", _font(lettering), "ms" if centred else "ls")

    def colour_bar(self, left: int, top: int, width: int, scale: ScalarMappable, unit: str) -> None:
        """Draw a colour scale from left to right, with round values and their unit below it."""
        low, high = scale.get_clim()
        colours = scale.to_rgba(np.linspace(low, high, width)[None], bytes=True)
        self.image.paste(Image.fromarray(colours.repeat(BAR_PX, axis=0)), (left, top))
        self._pen.rectangle((left - 1, top - 1, left + width, bottom := top + BAR_PX), outline="black")
        for value in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high):
            if 0 <= (offset := round((value - low) / (high - low) * (width - 1))) < width:
                self._pen.line((left + offset, bottom, left + offset, bottom + TICK_PX), "black")
                self.write(left + offset, bottom + 19, f"{value:zg}".replace("-", "−"), SMALL, centred=True)
        self.write(left + width / 2, bottom + 38, unit, SMALL, centred=True)

    def save(self, path: Path) -> None:
        """Write it as a PNG file."""
        with atomically(path) as partial:  # which also names the file if the disk is full
            self.image.save(partial, "PNG", compress_type=zlib.Z_RLE)  # as quick as the lowest level, and smaller
