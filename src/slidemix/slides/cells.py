"""Reading one cell image."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image

from slidemix.errors import InputError
from slidemix.slides.reader import as_rgb

BLACK_BELOW = 16
MAX_PIXELS = 25_000_000


def read_cell(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"it has over {MAX_PIXELS:,} pixels, too many for one cell")
            if image.mode == "F":
                raise InputError("its pixels are floating-point numbers. Save it with 8 or 16 bits")
            if image.mode.startswith("I"):  # cameras put 10 to 14 bits into a 16-bit file
                pixels = np.asarray(image)
                unused = max(0, (int(pixels.max()).bit_length() + 1) // 2 * 2 - 8)
                return Image.fromarray((pixels >> unused).astype(np.uint8)).convert("RGB")
            colour = as_rgb(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"it is not a readable image ({error})") from error
    if np.asarray(colour).max() < BLACK_BELOW:
        raise InputError("it is all but black. If it holds 12-bit colour in a 16-bit file, save it with 8 bits")
    return colour


def pixel_digest(image: Image.Image) -> int:
    """The same number for the same picture, whatever its file's name, format or metadata."""
    return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:8])
