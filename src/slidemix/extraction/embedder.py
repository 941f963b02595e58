"""One encoder and one way of cutting tiles: what a feature file depends on, besides its images."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import torch

from slidemix.encoders.catalogue import DEFAULT_ENCODERS, LIGHTER_ENCODERS, EncoderSpec
from slidemix.encoders.config import EncoderConfig
from slidemix.encoders.encoder import Encoder
from slidemix.encoders.hub import find_spec
from slidemix.errors import InputError, SlidemixError
from slidemix.execution.config import MachineConfig
from slidemix.execution.hardware import Hardware
from slidemix.extraction.config import EmbeddingConfig
from slidemix.extraction.images import describe, embed_cells, embed_slide
from slidemix.features.reading import Header
from slidemix.features.spec import FeatureSpec, Origin
from slidemix.files import content_digest, fingerprint, times_fingerprint
from slidemix.registry import ENCODERS
from slidemix.slides.config import TilingConfig
from slidemix.slides.opening import open_slide, scan_mpp
from slidemix.sources import Source
from slidemix.status import InputStatus

ImageKind = Literal["slides", "cells"]


def chosen_encoder(config: EncoderConfig, kind: str, machine: MachineConfig) -> tuple[str, EncoderSpec, Hardware]:
    name = config.encoder or DEFAULT_ENCODERS[kind]
    return name, find_spec(name, config.weights, config.revision), Hardware.choose(machine)


def tiling_for(spec: EncoderSpec, given: TilingConfig) -> TilingConfig:
    """The tiles that the encoder's makers state, where the user has not said otherwise."""
    stated = {"tile_px": spec.tile_px, "mpp": spec.mpp}
    return given.replace(**{name: value for name, value in stated.items() if name not in given.model_fields_set})


@dataclass(frozen=True)
class Embedder:
    kind: ImageKind
    encoder: Encoder
    config: EmbeddingConfig
    machine: MachineConfig

    @classmethod
    def of(cls, kind: ImageKind, config: EmbeddingConfig, machine: MachineConfig) -> "Embedder":
        weights = config.encoder.weights.absolute() if config.encoder.weights else None
        name, spec, hardware = chosen_encoder(config.encoder, kind, machine)
        encoder = Encoder(name, spec, weights, hardware, LIGHTER_ENCODERS[kind])
        settled = config.replace(
            encoder=EncoderConfig(encoder=name, weights=weights, revision=encoder.spec.revision),
            tiling=tiling_for(spec, config.tiling),
        )
        return cls(kind, encoder, settled, machine)

    def for_workers(self) -> Callable[[Source, float | None, Path], InputStatus]:
        """`embed`, without the loaded network."""
        return partial(_embed_in_worker, (self.kind, self.config, self.machine, self.encoder.weights_sha256))

    @property
    def spec(self) -> FeatureSpec:
        return describe(self.encoder, self.kind, self.config.tiling)

    def would_write(self, header: Header, source: Source, stated_mpp: float | None) -> bool:
        """Whether a file holds just what embedding `source` would write."""
        if not (header.origin and header.spec == self.spec):
            return False
        try:
            return self.is_made_from(header.origin, source) and header.geometry.slide_mpp == self._scale(
                source, stated_mpp
            )
        except (InputError, OSError):
            return False

    def is_made_from(self, origin: Origin, source: Source) -> bool:
        return origin.seen == times_fingerprint(source.files) or origin.digest == self._digest(source)

    def embed(self, source: Source, stated_mpp: float | None, path: Path) -> InputStatus:
        readers = torch.get_num_threads()
        try:
            origin = self._origin(source)
            if slide_mpp := self._scale(source, stated_mpp):
                embed_slide(source, path, self.encoder, self.config.tiling, slide_mpp, origin, readers)
            else:
                embed_cells(source, path, self.encoder, origin, readers)
        except InputError as error:
            return InputStatus(source.id, "failed", str(error), str(source.path))
        return InputStatus(source.id, "used", "", str(source.path))

    def _scale(self, source: Source, stated_mpp: float | None) -> tuple[float, float] | None:
        if self.kind == "cells":
            return None
        with open_slide(source.path) as slide:
            return scan_mpp(slide, stated_mpp, self.config.images.slide_mpp)

    def _digest(self, source: Source) -> str:
        if self.kind == "slides":
            return content_digest(source.files)
        files = [file for file in source.files if os.access(file, os.R_OK)]  # the rest are listed as unreadable
        return fingerprint(content_digest(files), [file.relative_to(source.path).as_posix() for file in files])

    def _origin(self, source: Source) -> Origin:
        weights = self.encoder.local_weights
        try:
            return Origin(
                path=str(source.path),
                seen=times_fingerprint(source.files),
                digest=self._digest(source),
                weights_path=str(weights.absolute()) if weights else None,
                weights_revision=self.encoder.spec.revision,
                precision=self.encoder.hardware.precision,
            )
        except OSError as error:
            raise InputError(f"it cannot be read ({error.strerror}). Check the file and its permissions") from error


def _embed_in_worker(settings: tuple[Any, ...], source: Source, stated_mpp: float | None, path: Path) -> InputStatus:
    return _in_worker(*settings, ENCODERS.get(settings[1].encoder.encoder)).embed(source, stated_mpp, path)


@lru_cache(maxsize=1)
def _in_worker(
    kind: ImageKind, config: EmbeddingConfig, machine: MachineConfig, weights_sha256: str, row: EncoderSpec | None
) -> Embedder:
    """A worker loads the encoder for itself, once for each catalogue `row`."""
    embedder = Embedder.of(kind, config, machine)
    if embedder.encoder.weights_sha256 != weights_sha256:
        name = config.encoder.encoder
        raise SlidemixError(f"A worker has other weights of {name}. Give --weights a path that all the nodes share.")
    return embedder
