"""Where a feature file's instances came from, and their pixels if those are still at hand."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from slidemix.errors import InputError
from slidemix.explanations.maps import Bounds
from slidemix.features.bags import FeatureFile
from slidemix.features.importers import tile_step
from slidemix.features.reading import Header, read_file, read_header, read_picture
from slidemix.features.spec import Origin
from slidemix.files import content_digest, times_fingerprint
from slidemix.progress import say
from slidemix.slides.cells import read_cell
from slidemix.slides.opening import open_slide, scan_mpp
from slidemix.slides.reader import Region
from slidemix.slides.tiling import THUMBNAIL_PX


class SlideView(BaseModel):
    id: str
    features: Path
    start: int  # its rows of instances.csv
    stop: int
    rows: list[int] | None = None  # of the feature file, if the bag does not hold them all
    slide: Path | None = None
    cells: Path | None = None
    unit: Literal["level0_px", "um"] = "level0_px"
    tile: tuple[float, float] | None = None  # None where instances have no place
    bounds: Bounds | None = None
    bounds_are_the_scans: bool = False  # and not just the extent of the tiles

    def thumbnail(self) -> Image.Image | None:
        """A picture of `bounds`."""
        if self.features.exists() and (stored := read_picture(self.features, "thumbnail")):
            return stored
        if not self.slide:
            return None
        try:
            with open_slide(self.slide) as slide:
                return slide.overview(slide.bounds, max(1, max(slide.bounds.width, slide.bounds.height) / THUMBNAIL_PX))
        except InputError as error:
            say(f"No picture of {self.slide}: {error}.")
            return None

    def vectors(self) -> np.ndarray:
        """The features of its instances, in the order of instances.csv."""
        features = read_file(self.features)[1]
        if len(features) < self.stop - self.start or (self.rows is None and len(features) > self.stop - self.start):
            raise InputError("its rows are not those that were explained")
        return features if self.rows is None else features[self.rows]

    def unit_um(self, slide_mpp: float | None) -> float | None:
        """How many µm one unit of its coordinates spans, if anything says so."""
        if self.unit == "um":
            return 1.0
        header = read_header(self.features) if self.features.exists() else None
        if header and header.geometry.slide_mpp:
            return header.geometry.slide_mpp[0]
        if self.slide:
            with suppress(InputError), open_slide(self.slide) as slide:
                return scan_mpp(slide, None, slide_mpp)[0]
        return header.spec.tile_um / self.tile[0] if header and header.spec.tile_um and self.tile else slide_mpp

    def as_found(self, features: Path | None = None) -> "SlideView":
        """A saved view without the pictures that have since gone or changed. `features` is where its file lies now."""
        view = self.model_copy(
            update={"features": self.features if self.features.exists() else features or self.features}
        )
        view.cells = view.cells if view.cells and view.cells.exists() else None
        view.slide = view.slide if view.slide and view.slide.exists() else None
        if view.slide and view.features.exists():
            try:
                _check_unchanged(view.slide, read_header(view.features).origin)
            except InputError as error:
                say(f"No pictures from {view.slide}: {error}.")
                view.slide = None
        return view

    def picture(self, source: str, x: float, y: float) -> Image.Image | None:
        """One instance at full resolution, from its row of instances.csv."""
        if self.cells:
            return read_cell(self.cells / source.removeprefix(f"{self.id}/"))
        if not (self.slide and self.tile):
            return None
        size = round(self.tile[0]), round(self.tile[1])
        with open_slide(self.slide) as slide:
            return slide.read(Region(round(x), round(y), *size), size)


def locate(
    file: FeatureFile, header: Header, start: int, pictures: Path | None, slide_mpp: float | None
) -> tuple[SlideView, np.ndarray | None]:
    """The view, and the file's coordinates in its unit. `pictures` is the slide or cell folder, if known."""
    geometry, coords = header.geometry, header.coords
    stop = start + file.size
    view = SlideView(id=file.id, features=file.path, start=start, stop=stop, unit=geometry.unit)
    if file.size < header.instances:
        view.rows = np.sort(file.rows(header)).tolist()
    pictures = pictures or (Path(header.origin.path) if header.origin else None)
    if header.names and pictures and all((pictures / name).is_file() for name in header.names):
        view.cells = pictures
    if coords is None:
        return view, None
    tile, bounds = np.array(geometry.tile or (tile_step(coords)[0],) * 2), geometry.bounds
    if pictures and pictures.is_file():
        try:
            _check_unchanged(pictures, header.origin)
            with open_slide(pictures) as slide:
                mpp = np.array(scan_mpp(slide, None, slide_mpp) if geometry.unit == "um" else (1, 1))
                if ((coords / mpp).max(0) >= slide.level0_size).any():
                    raise InputError("the features' coordinates lie outside it")
                coords, tile = np.round(coords / mpp).astype(int), np.round(tile / mpp)
                bounds = slide.bounds.x, slide.bounds.y, slide.bounds.width, slide.bounds.height
                view.slide, view.unit = pictures, "level0_px"
        except InputError as error:
            say(f"No pictures from {pictures}: {error}.")
    view.tile = float(tile[0]), float(tile[1])
    left, top, right, bottom = map(float, [*coords.min(0), *(coords.max(0) + tile)])
    view.bounds_are_the_scans = bounds is not None
    view.bounds = bounds or (left, top, right - left, bottom - top)
    return view, coords


def _check_unchanged(slide: Path, origin: Origin | None) -> None:
    is_one_file = slide.suffix.lower() not in (".mrxs", ".dcm")
    if (
        origin
        and is_one_file
        and origin.seen != times_fingerprint([slide])
        and origin.digest != content_digest([slide])
    ):
        raise InputError("it has changed since it was embedded")
