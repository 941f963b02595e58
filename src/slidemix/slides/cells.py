"""Reading one cell image."""

import hashlib
from pathlib import Path

from PIL import Image

from slidemix.errors import InputError
from slidemix.slides.reader import as_rgb

MAX_PIXELS = 25_000_000


def read_cell(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"it has over {MAX_PIXELS:,} pixels, too many for one cell")
            if image.mode == "F":
                raise InputError("its pixels are floating-point numbers. Save it with 8 or 16 bits")
            return as_rgb(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"it is not a readable image ({error})") from error


def pixel_digest(image: Image.Image) -> int:
    """The same number for the same picture, whatever its file's name, format or metadata."""
    return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:8])
