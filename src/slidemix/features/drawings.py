"""Each slide's drawing, and which of its tiles the drawn regions choose."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from slidemix.errors import InputError, SlidemixError, some, unknown
from slidemix.features.drawn import Drawn, packed
from slidemix.features.importers import tile_step
from slidemix.features.reading import Header
from slidemix.features.spec import ANY_CLASS, FeatureSpec
from slidemix.files import content_digest
from slidemix.slides.config import RegionConfig
from slidemix.slides.opening import open_slide, scan_mpp
from slidemix.slides.reader import Region
from slidemix.slides.regions import SUFFIXES, mostly_inside, read_regions
from slidemix.sources import without_extension
from slidemix.text import spelling_key, tidy

MOSTLY_OFF = 0.5


@dataclass(frozen=True)
class Grid:
    """A slide's tiles, in level-0 pixels."""

    corners: np.ndarray
    tile: tuple[float, float]
    bounds: Region | None  # other tools' features may not say
    scenes: int = 1

    @classmethod
    def of_features(cls, header: Header, slide: Path | None, slide_mpp: float | None) -> "Grid":
        geometry, corners = header.geometry, header.coords
        if corners is None:
            raise InputError("its features have no coordinates, so regions cannot choose among them")
        tile, bounds = np.array(geometry.tile or (tile_step(corners)[0],) * 2), geometry.bounds
        region, mpp = Region(*bounds) if bounds else None, (slide_mpp, slide_mpp) if slide_mpp else None
        if slide and not header.spec.is_ours:
            with open_slide(slide) as opened:
                region, mpp = opened.bounds, scan_mpp(opened, slide_mpp, None) if geometry.unit == "um" else None
        if geometry.unit == "um":
            if not mpp:
                raise InputError(
                    "its coordinates are in µm and its regions in pixels. Give the scan's µm per pixel with "
                    "--slide-mpp or in a table column named slide_mpp, or give the slides with --slides"
                )
            corners, tile = corners / mpp, tile / mpp
        return cls(corners, (float(tile[0]), float(tile[1])), region, geometry.scenes)


class Drawings:
    """The folder that `--regions` names."""

    def __init__(self, config: RegionConfig) -> None:
        assert config.regions
        self.config, self.root = config, config.regions.expanduser().absolute()
        self._excluded, self._named = _keys(config.exclude_class), _keys(config.region_class)
        # Excluding classes, with none named to keep, starts from the whole slide.
        self._confines = not config.whole_slides and bool(self._named or not self._excluded)

    @classmethod
    def of(cls, config: RegionConfig, kind: str | None = None) -> "Drawings | None":
        """Having checked the settings against the folder."""
        if not config.regions:
            if config.region_class or config.exclude_class:
                raise SlidemixError("--region-class and --exclude-class need the drawings. Give them with --regions.")
            return None
        if kind == "cells":
            raise SlidemixError("Regions are drawn on slides, and these are cell images. Leave --regions out.")
        drawings = cls(config)
        if not drawings._files:
            raise SlidemixError(f"--regions {drawings.root} holds no {', '.join(SUFFIXES)} file. Give their folder.")
        if both := drawings._named & drawings._excluded:
            raise SlidemixError(f"{some(both)} is in both --region-class and --exclude-class. Name it in one.")
        for name in {"region_class", "exclude_class"} & config.model_fields_set:
            drawings._refuse_unknown(getattr(config, name))
        return drawings

    def _refuse_unknown(self, names: Iterable[str]) -> None:
        wanted, met = list(filter(str.strip, names)), set[str]()
        for file in (file for files in self._files.values() for file in files):
            if not (wanted := [name for name in wanted if not any(_is_among(own, _keys([name])) for own in met)]):
                return
            with suppress(InputError):  # it fails its own slide
                met |= read_regions(file).keys()
        for name in wanted:
            if met and not any(_is_among(own, _keys([name])) for own in met):
                raise unknown("region class", name, sorted(met))

    @cached_property
    def _files(self) -> Mapping[str, list[Path]]:
        by_id = defaultdict(list)
        for path in sorted(self.root.rglob("[!.]*")) if self.root.is_dir() else [self.root]:
            if path.suffix.lower() in SUFFIXES and path.is_file():
                by_id[tidy(without_extension(path.stem))].append(path)
        return dict(by_id)

    @property
    def selects(self) -> bool:
        """Whether any tile can be left out. If not, the regions only score the evidence."""
        return self._confines or bool(self._excluded)

    @property
    def spec(self) -> dict[str, str | None]:
        """As `FeatureSpec` records it."""
        kept = _listed(self.config.region_class) or ANY_CLASS
        return {"region_class": kept if self._confines else None, "exclude_class": _listed(self.config.exclude_class)}

    def file(self, id: str) -> Path:
        if not (files := self._files.get(tidy(id))):
            raise InputError("it has no drawing. Add one under the slide's name to the folder that --regions names")
        if len(files) > 1:
            raise InputError(f"it has several drawings: {some(files)}. Keep one")
        return files[0]

    def digest(self, id: str) -> str:
        return content_digest([self.file(id)])

    def areas(self, id: str, origin: tuple[float, float] = (0, 0)) -> dict[str, BaseGeometry]:
        areas = read_regions(self.file(id), origin)
        if not self._wanted(areas) and (self._confines or not self.selects):
            kind = f" of class {' or '.join(self.config.region_class)}" if self._named else ""
            raise InputError(f"its drawing has no region{kind}. Draw one, or leave the slide out")
        return areas

    def _wanted(self, areas: Iterable[str]) -> list[str]:
        names = [name for name in areas if not _is_among(name, self._excluded)]
        return [name for name in names if not self._named or _is_among(name, self._named)]

    def choose(self, id: str, grid: Grid) -> Drawn:
        if grid.scenes > 1:
            raise InputError("it has several scenes, and a drawing does not say which it is on. Export each by itself")
        origin = (grid.bounds.x, grid.bounds.y) if grid.bounds else (0, 0)
        areas = self.areas(id, origin)
        wanted = shapely.union_all([areas[name] for name in self._wanted(areas)])
        excluded = shapely.union_all([area for name, area in areas.items() if _is_among(name, self._excluded)])
        off = _share_off(excluded if self.selects and not self._confines else wanted, grid)
        if off == 1:
            raise InputError(
                "its regions lie off the slide. Check that they were drawn on it, and saved in full-resolution pixels"
            )
        if self._confines:
            kept = mostly_inside(wanted.difference(excluded), grid.corners, grid.tile)
        else:
            kept = ~mostly_inside(excluded, grid.corners, grid.tile)
        if not kept.any():
            raise InputError(
                "its regions leave no tile of tissue. Check that they lie on it and are larger than a tile"
            )
        note = f"{kept.sum():,} of its {len(kept):,} tiles are chosen by its regions" if not kept.all() else ""
        if off > MOSTLY_OFF:
            note = f"{off:.0%} of its regions' area lies off the slide: check that they were drawn on it"
        elif not self._confines and self.selects and kept.all():
            note = "used whole: none of its tiles is in an excluded region"
        scored = self._wanted(areas) if self.config.whole_slides else areas
        return Drawn(
            file=self.file(id),
            origin=origin,
            area=(wanted if self._confines else excluded).area / (grid.tile[0] * grid.tile[1]),
            left_out=int((~kept).sum()),
            kept=packed(kept),
            inside={name: packed(mostly_inside(areas[name], grid.corners, grid.tile)) for name in scored},
            note=note,
        )

    def check_holds_all(self, id: str, header: Header) -> None:
        """A file that was embedded inside regions lacks the other tiles."""
        made = header.spec
        if not (made.has_regions and header.origin):
            return
        if header.origin.drawing != self.digest(id) or not self._asks_no_more_than(made):
            raise InputError(
                "it was embedded with other regions, and lacks tiles that these may choose. Embed it again"
            )

    def _asks_no_more_than(self, made: FeatureSpec) -> bool:
        kept, excluded = (_keys((own or "").split(",")) for own in (made.region_class, made.exclude_class))
        is_within = not kept or (self._confines and (kept == {ANY_CLASS} or set() < self._named <= kept))
        return is_within and excluded <= self._excluded


def _share_off(area: BaseGeometry, grid: Grid) -> float:
    if area.is_empty:
        return 0.0
    if own := grid.bounds:
        return 1 - area.intersection(shapely.box(own.x, own.y, own.x + own.width, own.y + own.height)).area / area.area
    return float(not area.intersects(shapely.box(*grid.corners.min(axis=0), *(grid.corners.max(axis=0) + grid.tile))))


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(spelling_key, names)) - {""}


def _listed(names: Iterable[str]) -> str | None:
    return ",".join(sorted(filter(None, map(tidy, names)))) or None


def _is_among(name: str, keys: set[str]) -> bool:
    """QuPath's derived class `Tumor: Positive` is also `Tumor`."""
    return spelling_key(name) in keys or spelling_key(name.partition(":")[0]) in keys
