"""Embedding many sources into a folder, skipping what is up to date."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import torch

from slidemix.encoders.catalogue import DEFAULT_ENCODERS, LIGHTER_ENCODERS, EncoderSpec
from slidemix.encoders.encoder import Encoder
from slidemix.encoders.hub import LARGE_MEGABYTES, find_spec
from slidemix.encoders.store import EmbeddingSettings, FeatureStore
from slidemix.errors import SlidemixError
from slidemix.execution.pool import Pool
from slidemix.fates import Fate
from slidemix.features.description import Description
from slidemix.features.reading import read_header
from slidemix.files import FEATURE_FOLDER, atomically
from slidemix.hardware import Hardware, HardwareSettings, cores
from slidemix.progress import progress, say
from slidemix.reporting.masks import mask_picture
from slidemix.runs.folder import claim
from slidemix.runs.results import write_inputs
from slidemix.sources import Source
from slidemix.workflows._settings import Settings

ImageKind = Literal["slides", "cells"]

WORTH_PROCESSES = 16  # sources
HEAVY_GFLOPS = 30
CPU_GFLOPS_PER_CORE = 50


@dataclass(frozen=True)
class Embedded:
    features: dict[str, Source]
    failures: list[Fate]  # of sources, and of single cells


@lru_cache(maxsize=1)
def _encoder(name: str, spec: EncoderSpec, weights: Path | None, hardware: Hardware, kind: str, digest: str) -> Encoder:
    """Once per worker."""
    encoder = Encoder(name, spec, weights, hardware, LIGHTER_ENCODERS[kind])
    if encoder.weights_sha256 != digest:
        raise SlidemixError(f"A worker has other weights of {name}. Give --weights a path that all the nodes share.")
    return encoder


def _embed_one(store: Callable[[], FeatureStore], source: Source, stated_mpp: float | None) -> Fate:
    return store().embed(source, stated_mpp)


def _store(
    folder: Path,
    kind: ImageKind,
    spec: EncoderSpec,
    settings: EmbeddingSettings,
    hardware: HardwareSettings,
    digest: str,
) -> FeatureStore:
    encoder = _encoder(settings.encoder, spec, settings.weights, Hardware.choose(hardware), kind, digest)
    return FeatureStore(folder, encoder, kind, settings, torch.get_num_threads())


def embed_all(
    sources: Sequence[Source],
    kind: ImageKind,
    out: Path,
    settings: Settings,
    stated_mpp: Mapping[str, float | None],
    *,
    must_match: Description | None = None,
    elsewhere: Mapping[str, Path] | None = None,
    in_use: bool = False,
) -> Embedded:
    """`elsewhere` names feature files that may serve as they are, by id. `in_use`: results rest on those in `out`."""
    name = settings.encoder or DEFAULT_ENCODERS[kind]
    weights = settings.weights.absolute() if settings.weights else None
    embedding = settings.part(EmbeddingSettings).model_copy(update={"encoder": name, "weights": weights})
    spec, hardware = find_spec(name, weights, settings.revision), Hardware.choose(settings)
    if hardware.device.type == "cpu" and spec.gflops > HEAVY_GFLOPS:
        minutes = spec.gflops * 1000 / (CPU_GFLOPS_PER_CORE * cores()) / 60
        say(f"With no GPU, {name} takes about {minutes:.0f} min per 1,000 images. Lighter: {LIGHTER_ENCODERS[kind]}.")
    encoder = Encoder(name, spec, weights, hardware, LIGHTER_ENCODERS[kind])
    store = FeatureStore(out, encoder, kind, embedding, cores())
    if must_match and (conflicts := "; ".join(store.description.conflicts(must_match))):
        raise SlidemixError(f"This encoder is not the run's ({conflicts}). Give the run's own with --weights.")

    with claim(out, FEATURE_FOLDER, overwrite=settings.overwrite):
        store.keep_uniform(overwrite=settings.overwrite)
        paths, waiting = {}, []
        for source in sources:
            candidates = filter(None, [store.path(source), (elsewhere or {}).get(source.id)])
            current = next((p for p in candidates if store.is_current(source, stated_mpp.get(source.id), p)), None)
            paths[source.id] = current or store.path(source)
            if not current:
                waiting.append(source)
                if not settings.overwrite:
                    store.refuse_replacing(source, in_use=in_use)
        say(
            f"Embedding {len(waiting)} of {len(sources)} inputs: {store.description}, on {hardware.device} in "
            f"{hardware.precision}."
        )
        many = len(waiting) >= WORTH_PROCESSES and (
            hardware.device.type != "cpu" or 0 < spec.megabytes < LARGE_MEGABYTES
        )
        pool = Pool.choose(settings, len(waiting), worth_starting=many)
        in_worker = partial(
            _store, out, kind, encoder.spec, embedding, settings.part(HardwareSettings), encoder.weights_sha256
        )
        embed = store.embed if pool.is_here else partial(_embed_one, in_worker)
        failures = []
        with progress("Embedding", len(waiting), "slides" if kind == "slides" else "folders") as advance:
            work = [partial(embed, source, stated_mpp.get(source.id)) for source in waiting]
            for fate in pool.map(work, 2 * spec.megabytes * 2**20):  # loading holds the weights twice
                if fate.status == "failed":
                    say(f"Failed: {fate.file}: {fate.reason}.")
                    failures.append(fate)
                    del paths[fate.id]
                advance(1)

        failures.sort(key=lambda fate: fate.id)
        for name, path in paths.items():
            failures += _unreadable_cells(name, path)
            _save_mask(path, out / "masks" / f"{name}.jpg")
        write_inputs(out, [Fate(s.id, "used", "", str(s.path)) for s in sources if s.id in paths] + failures)
    if not paths:
        raise SlidemixError(f"No input could be embedded. {failures[0].file}: {failures[0].reason}.")
    return Embedded({name: Source(name, path, (path,)) for name, path in paths.items()}, failures)


def _unreadable_cells(name: str, features: Path) -> list[Fate]:
    origin = read_header(features).origin
    assert origin
    return [
        Fate(f"{name}/{cell}", "failed", why, str(Path(origin.path, cell))) for cell, why in origin.unreadable.items()
    ]


def _save_mask(features: Path, path: Path) -> None:
    if not (path.exists() and path.stat().st_mtime > features.stat().st_mtime) and (picture := mask_picture(features)):
        with atomically(path) as partial_path:
            picture.save(partial_path, "JPEG", quality=85)
