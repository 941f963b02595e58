"""What a feature vector means, and where a file's instances lie."""

from collections.abc import Iterator
from math import isclose
from typing import Literal

from pydantic import BaseModel, ConfigDict

SAME_SCALE = 0.15  # scanners at one magnification differ by about a tenth


class FeatureSpec(BaseModel):
    """Features can share a model only if these agree. Other tools' files leave most of them unknown."""

    model_config = ConfigDict(frozen=True)

    width: int
    encoder: str | None = None
    weights_sha256: str | None = None
    preprocessing: str | None = None
    kind: Literal["slides", "cells"] | None = None
    tile_um: float | None = None
    tile_px: int | None = None
    mpp: float | None = None
    overlap: float | None = None
    tissue: str | None = None
    icc_profile: str | None = None
    # Of files that do not state their tiles' size, as CLAM's: the spacing of the tiles.
    step_px: float | None = None  # at level 0
    step_um: float | None = None

    @property
    def is_ours(self) -> bool:
        """Whether it says enough to embed new images in the same way."""
        return self.weights_sha256 is not None

    def conflicts(self, other: "FeatureSpec") -> Iterator[str]:
        for name, mine in self:
            theirs = getattr(other, name)
            if mine is not None and theirs is not None and mine != theirs and not name.startswith("step_"):
                yield f"{name} {mine} against {theirs}"
        if self.step_um and other.step_um:
            if not isclose(self.step_um, other.step_um, rel_tol=SAME_SCALE):
                yield f"tiles {self.step_um:.0f} µm apart against {other.step_um:.0f}"
        elif self.step_px and other.step_px and not isclose(self.step_px, other.step_px, rel_tol=SAME_SCALE):
            yield (
                f"tiles {self.step_px:g} px apart against {other.step_px:g}; if the slides were scanned at different "
                "scales, give each one's µm per pixel in a table column named slide_mpp"
            )
        if self.encoder and other.encoder and self.is_ours != other.is_ours:
            # The same encoder name hides different read-outs and preprocessing in different tools.
            yield "made by slidemix against made by another tool"

    def merged(self, other: "FeatureSpec") -> "FeatureSpec":
        return self.model_copy(update=other.model_dump(exclude_none=True))

    def __str__(self) -> str:
        scale = f", tiles of {self.tile_px} px at {self.mpp:g} µm/px" if self.mpp else ""
        return f"{self.width} features from {self.encoder or 'an unrecorded encoder'}{scale}"


class Geometry(BaseModel):
    """How a slide was cut. Coordinates and sizes are in `unit`."""

    unit: Literal["level0_px", "um"] = "level0_px"
    tile: tuple[float, float] | None = None
    bounds: tuple[int, int, int, int] | None = None  # x, y, width, height of the scanned part
    slide_mpp: tuple[float, float] | None = None
    enlargement: float = 1.0
    dropped: dict[str, int] = {}


class Origin(BaseModel):
    """The slide or folder that one of our files was made from."""

    path: str
    digest: str  # of the content
    seen: str  # of the names, sizes and times: while it holds, the content need not be read again
    weights_path: str | None = None
    weights_revision: str | None = None  # the commit that they were downloaded from
    precision: str = "float32"
    unreadable: dict[str, str] = {}  # cell images, with the cause
