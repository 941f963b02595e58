"""A folder of our feature files: what is still valid in it, and embedding what is not."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from slidemix.encoders.embedding import describe, embed_cells, embed_slide
from slidemix.encoders.encoder import Encoder
from slidemix.errors import InputError, SlidemixError
from slidemix.fates import Fate
from slidemix.features.description import Description, Origin
from slidemix.features.reading import Header, read_header
from slidemix.files import content_digest, stamp, times_stamp
from slidemix.slides.opening import open_slide, scan_mpp
from slidemix.slides.tiling import Tiling
from slidemix.sources import Source


class EmbeddingSettings(Tiling):
    encoder: str | None = None
    weights: Path | None = None
    revision: str | None = None
    slide_mpp: PositiveFloat | None = None
    kind: Literal["slides", "cells"] | None = None


@dataclass(frozen=True)
class FeatureStore:
    folder: Path
    encoder: Encoder
    kind: Literal["slides", "cells"]
    settings: EmbeddingSettings
    readers: int

    @property
    def description(self) -> Description:
        return describe(self.encoder, self.kind, self.settings)

    def path(self, source: Source) -> Path:
        return self.folder / f"{source.id}.h5"

    def keep_uniform(self, *, overwrite: bool) -> None:
        """Features made in another way are never mixed with these: refuse, or remove them."""
        for path in sorted(self.folder.glob("[!.]*.h5")):
            header = _header(path)
            if header is None or not header.description.is_ours:
                raise SlidemixError(f"{path} is another tool's file, or damaged. Choose a new --out, or remove it.")
            if header.description == self.description:
                continue
            if not overwrite:
                raise SlidemixError(
                    f"{self.folder} holds features made differently "
                    f"({'; '.join(header.description.conflicts(self.description))}). "
                    "Choose a new --out, or replace them with --overwrite."
                )
            _ = self.encoder.network  # weights that will not load must cost nothing
            path.unlink()

    def refuse_replacing(self, source: Source, *, in_use: bool) -> None:
        """A changed slide replaces its own features, but not a namesake's, nor those that results rest on."""
        earlier = _header(self.path(source))
        if not (earlier and earlier.origin):
            return
        if in_use:
            raise SlidemixError(
                f"{source.path} or its pixel size has changed since the results in {self.folder.parent} were made. "
                "Choose a new --out, or replace them with --overwrite."
            )
        if earlier.origin.path != str(source.path):
            raise SlidemixError(
                f"{self.path(source)} holds the features of {earlier.origin.path}, not of {source.path}. "
                "Rename one of the two, or replace them with --overwrite."
            )

    def is_current(self, source: Source, stated_mpp: float | None, path: Path) -> bool:
        """Whether `path` holds just what embedding `source` would write."""
        header = _header(path)
        if not (header and header.origin and header.description == self.description):
            return False
        try:
            same = header.origin.seen == times_stamp(source.files) or header.origin.digest == self._digest(source)
            return same and header.geometry.slide_mpp == self._scale(source, stated_mpp)
        except (InputError, OSError):
            return False

    def embed(self, source: Source, stated_mpp: float | None) -> Fate:
        path = self.path(source)
        set_aside = path.with_name(f".{path.name}.outdated")
        try:
            origin = self._origin(source)
            if (earlier := _header(path)) and earlier.origin and earlier.origin.digest != origin.digest:
                path.replace(set_aside)  # should the new content fail, these must not pass for its features
            if slide_mpp := self._scale(source, stated_mpp):
                embed_slide(source, path, self.encoder, self.settings, slide_mpp, origin, self.readers)
            else:
                embed_cells(source, path, self.encoder, origin, self.readers)
        except InputError as error:
            return Fate(source.id, "failed", str(error), str(source.path))
        set_aside.unlink(missing_ok=True)
        return Fate(source.id, "used", "", str(source.path))

    def _scale(self, source: Source, stated_mpp: float | None) -> tuple[float, float] | None:
        if self.kind == "cells":
            return None
        with open_slide(source.path) as slide:
            return scan_mpp(slide, stated_mpp, self.settings.slide_mpp)

    def _digest(self, source: Source) -> str:
        if self.kind == "slides":
            return content_digest(source.files)
        files = [file for file in source.files if os.access(file, os.R_OK)]  # the rest are listed as unreadable
        return stamp(content_digest(files), [file.relative_to(source.path).as_posix() for file in files])

    def _origin(self, source: Source) -> Origin:
        weights = self.encoder.local_weights
        try:
            return Origin(
                path=str(source.path),
                seen=times_stamp(source.files),
                digest=self._digest(source),
                weights_path=str(weights.absolute()) if weights else None,
                weights_revision=self.encoder.spec.revision,
                precision=self.encoder.hardware.precision,
            )
        except OSError as error:
            raise InputError(f"it cannot be read ({error.strerror}). Check the file and its permissions") from error


def _header(path: Path) -> Header | None:
    try:
        return read_header(path)
    except InputError:
        return None
