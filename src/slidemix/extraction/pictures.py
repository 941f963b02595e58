"""The pictures that go with a slide's features: its thumbnail with the tissue outlined, and its tiles."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import binary_dilation, binary_erosion

from slidemix.core.errors import InputError
from slidemix.core.files import LEDGER
from slidemix.core.text import file_name
from slidemix.extraction.embedder import Embedder, EmbeddingJob
from slidemix.extraction.images import Images, Tiles
from slidemix.extraction.smears import SmearCells
from slidemix.io.features.reading import read_header, read_picture
from slidemix.io.ledger import rewriting
from slidemix.progress import counted, say

TISSUE_EDGE, INK_EDGE, TILE_EDGE = (0, 114, 178), (230, 159, 0), (0, 0, 0, 70)
MIN_DRAWN_TILE_PX = 12
TILES = "tiles"


def mask_picture(features: Path) -> Image.Image | None:
    """Return the thumbnail with tissue outlined in blue, ink in orange and any tiles large enough to see, or None."""
    thumbnail, mask = read_picture(features, "thumbnail"), read_picture(features, "mask")
    if thumbnail is None or mask is None:
        return None
    pixels, kinds = np.array(thumbnail), np.asarray(mask)
    for kind, colour in ((1, TISSUE_EDGE), (2, INK_EDGE)):
        if (inside := kinds == kind).any():
            pixels[binary_dilation(inside & ~binary_erosion(inside), iterations=max(kinds.shape) // 300 + 1)] = colour
    picture, header = Image.fromarray(pixels), read_header(features)
    bounds, tile = header.geometry.bounds, header.geometry.tile
    assert bounds and tile and header.coords is not None
    scale = picture.width / bounds[2]
    if tile[0] * scale >= MIN_DRAWN_TILE_PX:
        pen = ImageDraw.Draw(picture, "RGBA")
        for x, y in (header.coords - bounds[:2]) * scale:
            pen.rectangle((x, y, x + tile[0] * scale, y + tile[1] * scale), outline=TILE_EDGE)
    return picture


def save_tiles(embedder: Embedder, jobs: Sequence[EmbeddingJob], out: Path) -> None:
    """Write the tiles, or a smear's cells, into `out/tiles/<id>`, in the colours that the encoder saw."""
    for job in counted(jobs, "Saving tiles", "slides"):
        if (folder := out / TILES / job.input.id).joinpath(LEDGER).exists():
            continue  # new features remove their slide's earlier tiles
        try:
            with embedder.images(job) as tiles, rewriting(folder) as draft:
                for index, name in enumerate(_names(tiles)):
                    if picture := tiles.read(index):
                        picture.save(draft / f"{name}.jpg", quality=95, subsampling=0)
        except InputError as error:
            say(f"No tiles were saved of {job.input.path}: {error}.")


def _names(images: Images) -> list[str]:
    if isinstance(images, SmearCells):
        return [file_name(f"{cell.file}_{cell.x}_{cell.y}") for cell in images.smear.cells]
    assert isinstance(images, Tiles)
    return [f"{x}_{y}" for x, y in images.coords.tolist()]
