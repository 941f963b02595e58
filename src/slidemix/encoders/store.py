"""A folder of our feature files: what is still valid in it, and embedding what is not."""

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
from slidemix.files import content_digest, stamp
from slidemix.slides.opening import open_slide, scan_mpp
from slidemix.slides.tiling import Tiling
from slidemix.sources import Source


class EmbeddingSettings(Tiling):
    encoder: str | None = None
    weights: Path | None = None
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
            if header is None or header.description == self.description:
                continue
            if not header.description.is_ours:
                raise SlidemixError(f"{path} is another tool's file. Choose a new --out.")
            if not overwrite:
                raise SlidemixError(
                    f"{self.folder} holds features made differently "
                    f"({'; '.join(header.description.conflicts(self.description))}). "
                    "Choose a new --out, or replace them with --overwrite."
                )
            path.unlink()

    def ensure(self, source: Source, stated_mpp: float | None = None) -> list[Fate]:
        """Embed `source` unless its file is up to date. The first fate is its own; the rest, its cells'."""
        path = self.path(source)
        try:
            origin = self._ensure(source, path, stated_mpp)
        except InputError as error:
            return [Fate(source.id, "failed", str(error), str(source.path))]
        return [Fate(source.id, "used", "", str(source.path))] + [
            Fate(f"{source.id}/{name}", "failed", cause, str(source.path / name))
            for name, cause in origin.unreadable.items()
        ]

    def _ensure(self, source: Source, path: Path, stated_mpp: float | None) -> Origin:
        earlier = _header(path)
        origin = self._origin(source, earlier.origin if earlier else None)
        if earlier and earlier.origin and earlier.origin.digest != origin.digest:
            # Should the new content fail, the old features must not pass for it.
            path.replace(path.with_name(f".{path.name}.outdated"))
            earlier = None
        slide_mpp = None
        if self.kind == "slides":
            with open_slide(source.path) as slide:
                slide_mpp = scan_mpp(slide, stated_mpp, self.settings.slide_mpp)
        if earlier and earlier.origin and earlier.geometry.slide_mpp == slide_mpp:
            return earlier.origin
        if slide_mpp:
            embed_slide(source, path, self.encoder, self.settings, slide_mpp, origin, self.readers)
        else:
            embed_cells(source, path, self.encoder, origin, self.readers)
        path.with_name(f".{path.name}.outdated").unlink(missing_ok=True)
        return read_header(path).origin or origin

    def _origin(self, source: Source, earlier: Origin | None) -> Origin:
        try:
            seen = stamp([(file, (status := file.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns) for file in source.files])
            if earlier and earlier.seen == seen:
                return earlier
            digest = content_digest(source.files)
        except OSError as error:
            raise InputError(f"it cannot be read ({error.strerror}). Check the file and its permissions") from error
        if self.kind == "cells":  # the features record each cell's name
            digest = stamp(digest, [file.relative_to(source.path).as_posix() for file in source.files])
        weights = self.encoder.local_weights
        return Origin(
            path=str(source.path),
            digest=digest,
            seen=seen,
            weights_path=str(weights.absolute()) if weights else None,
            precision=self.encoder.hardware.precision,
        )


def _header(path: Path) -> Header | None:
    try:
        return read_header(path)
    except InputError:
        return None
