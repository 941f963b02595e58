"""Where a feature file's instances came from, and their pixels if those are still at hand."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from slidemix.bags.bags import FeatureFile
from slidemix.core.errors import InputError, some
from slidemix.inference.explanations.maps import Bounds
from slidemix.inference.explanations.originals import Missing, Original
from slidemix.io.features.importers import tile_step
from slidemix.io.features.reading import Header, read_file, read_header, read_picture
from slidemix.io.slides.opening import open_slide, scan_mpp
from slidemix.io.slides.reader import Region
from slidemix.io.slides.tiling import THUMBNAIL_PX
from slidemix.progress import say


class SlideView(BaseModel):
    """One slide or folder of cells in an explanation: its rows, its geometry and where its images are."""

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
    original: Original | None = None
    fault: str | None = None  # why the slide or the cells are not shown
    features_replaced: bool = False  # by those of other pixels, since the scores were saved

    def stored_picture(self, name: str) -> Image.Image | None:
        """Return the `thumbnail` or `mask` in the feature file that was scored."""
        return read_picture(self.features, name) if self.features.exists() and not self.features_replaced else None

    def thumbnail(self) -> Image.Image | None:
        """Return a picture of `bounds`, from the feature file or else from the slide."""
        if stored := self.stored_picture("thumbnail"):
            return stored
        if not self.slide:
            return None
        try:
            self.check_slide()
            with open_slide(self.slide) as slide:
                return slide.overview(slide.bounds, max(1, max(slide.bounds.width, slide.bounds.height) / THUMBNAIL_PX))
        except InputError as error:
            say(f"There is no picture of {self.slide}, because {error}.")
            return None

    def vectors(self) -> np.ndarray:
        """Return the features of its instances, in the order of instances.csv."""
        if self.features_replaced:
            raise InputError("it was made again from other images")
        features = read_file(self.features)[1]
        if len(features) < self.stop - self.start or (self.rows is None and len(features) > self.stop - self.start):
            raise InputError("its rows are not those that were explained")
        return features if self.rows is None else features[self.rows]

    def unit_um(self, slide_mpp: float | None) -> float | None:
        """Return how many µm one unit of its coordinates spans, if anything says so."""
        if self.unit == "um":
            return 1.0
        header = read_header(self.features) if self.features.exists() else None
        if header and header.geometry.slide_mpp:
            return header.geometry.slide_mpp[0]
        if self.slide:
            with suppress(InputError), open_slide(self.slide) as slide:
                return scan_mpp(slide, None, slide_mpp)[0]
        return header.spec.tile_um / self.tile[0] if header and header.spec.tile_um and self.tile else slide_mpp

    def as_found(self, file: FeatureFile | None = None, pictures: Path | None = None) -> "SlideView":
        """Return a saved view with the images that are now at hand and unchanged.

        `file` is the feature file as the results record it, and `pictures` is where the user says the images are.
        """
        features = file.path if file and not self.features.exists() else self.features
        view = self.model_copy(update={"features": features, "slide": None, "cells": None, "fault": None})
        recorded = None
        with suppress(InputError):
            recorded = Original.recorded_in(read_header(features)) if features.exists() else None
        scored = self.original.digest if self.original else file.origin_digest if file else None
        view.features_replaced = bool(recorded and scored and recorded.digest != scored)
        view.original = self.original or (None if view.features_replaced else recorded)
        if not (place := pictures or self.slide or self.cells or (view.original and view.original.path)):
            return view
        has_no_record = bool(file and not file.origin_digest)  # as with other tools' features
        if not (view.original or has_no_record) and (view.features_replaced or not (features.exists() or pictures)):
            view.fault = f"{place} cannot be checked, because the features that were scored are gone"
        elif not self.tile:
            view.find_cells(place)
        elif self.unit == "level0_px":
            view.find_slide(place, is_given=bool(pictures))
        return view

    def find_cells(self, folder: Path) -> None:
        """Take the folder if any of the scored cells is in it, and record the `fault` otherwise."""
        if not (self.original and self.original.cells):
            return
        if any(os.access(self.original.file_of(folder, name), os.R_OK) for name in self.original.cells):
            self.cells = folder
        else:
            self.fault = f"none of its cells can be reached in {folder}"

    def find_slide(self, slide: Path, *, is_given: bool) -> None:
        """Take the slide if it is the one that was scored, and record the `fault` otherwise."""
        try:
            if not self.original or (is_given and not self.original.digest):
                self.original = Original.as_given(slide)
            self.original.check_slide(slide)
            open_slide(slide).close()
            self.slide = slide
        except (InputError, OSError) as error:
            self.refuse_slide(slide, error)

    def refuse_slide(self, slide: Path, error: Exception) -> None:
        """Record why the slide cannot be shown."""
        self.slide, self.fault = None, f"{slide}: {error}"
        if not isinstance(error, Missing):  # slides often leave the disk once they are embedded
            say(f"There are no pictures from {self.fault}.")

    def check_slide(self) -> None:
        """Raise an InputError if the slide has gone or changed since it was found."""
        if self.slide and self.original:
            self.original.check_slide(self.slide)

    def cell_fault(self, instance: str) -> str | None:
        """Return why the cell in this row of instances.csv cannot be shown, though its folder is at hand."""
        try:
            if self.cells and self.original:
                self.original.check_cell(self.cells, self._cell_name(instance))
        except InputError as error:
            return str(error)
        return None

    def notices(self, instances: Iterable[str]) -> list[str]:
        """Return a sentence on each cause for which its images, or the cells among `instances`, are not shown."""
        by_fault: dict[str, list[str]] = {}
        for instance in instances:
            if fault := self.cell_fault(instance):
                by_fault.setdefault(fault, []).append(self._cell_name(instance))
        notices = [f"The images of {self.id} are not shown ({self.fault})."] if self.fault else []
        for fault, names in by_fault.items():
            cause = f"for each, {fault}" if len(names) > 1 else fault
            notices.append(
                f"{self.id} has no picture of {some(names)}: {cause}. A score is that of the image as it was embedded."
            )
        return notices

    def pictures(
        self, instances: Sequence[tuple[str, float, float]], *, in_field: bool = False
    ) -> list[Image.Image | None]:
        """Return instances at full resolution, from their source, x and y, if they are the ones that were scored.

        With `in_field`, a cell that was found in a smear is shown in its surroundings.
        """
        if self.cells and self.original:
            return [self._cell_picture(instance, in_field=in_field) for instance, _, _ in instances]
        if not (instances and self.slide and self.tile):
            return [None] * len(instances)
        self.check_slide()
        size = round(self.tile[0]), round(self.tile[1])
        with open_slide(self.slide) as slide:  # once, since a large slide's index takes longer to read than a tile
            return [slide.read(Region(round(x), round(y), *size), size) for _, x, y in instances]

    def _cell_picture(self, instance: str, *, in_field: bool) -> Image.Image | None:
        assert self.cells and self.original
        if fault := self.cell_fault(instance):
            say(f"There is no picture of {instance}: {fault}.")
            return None
        return self.original.read_cell(self.cells, self._cell_name(instance), in_field=in_field)

    def _cell_name(self, instance: str) -> str:
        return instance.removeprefix(f"{self.id}/")


def locate(
    file: FeatureFile, header: Header, start: int, pictures: Path | None, slide_mpp: float | None
) -> tuple[SlideView, np.ndarray | None]:
    """Return a file's view, and its coordinates in that unit. `pictures` is its slide or cell folder, if known."""
    geometry, coords = header.geometry, header.coords
    stop = start + file.size
    view = SlideView(id=file.id, features=file.path, start=start, stop=stop, unit=geometry.unit)
    if file.size < header.instances:
        view.rows = np.sort(file.rows(header)).tolist()
    view.original = Original.recorded_in(header)
    pictures = pictures or (view.original.path if view.original else None)
    if pictures:
        view.find_cells(pictures)
    if coords is None:
        return view, None
    tile, bounds = np.array(geometry.tile or (tile_step(coords)[0],) * 2), geometry.bounds
    if pictures and not os.path.isdir(pictures):  # noqa: PTH112  (Path.is_dir raises where access is denied)
        view.find_slide(pictures, is_given=True)
    if view.slide:
        try:
            with open_slide(view.slide) as slide:
                mpp = np.array(scan_mpp(slide, None, slide_mpp) if geometry.unit == "um" else (1, 1))
                if ((coords / mpp).max(0) >= slide.level0_size).any():
                    raise InputError("the features' coordinates lie outside it")
                coords, tile = np.round(coords / mpp).astype(int), np.round(tile / mpp)
                bounds = slide.bounds.x, slide.bounds.y, slide.bounds.width, slide.bounds.height
                view.unit = "level0_px"
        except InputError as error:
            view.refuse_slide(view.slide, error)
            view.original = Original.recorded_in(header)
    view.tile = float(tile[0]), float(tile[1])
    left, top, right, bottom = map(float, [*coords.min(0), *(coords.max(0) + tile)])
    view.bounds_are_the_scans = bounds is not None
    view.bounds = bounds or (left, top, right - left, bottom - top)
    return view, coords
