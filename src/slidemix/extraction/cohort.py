"""Embedding many sources into a folder, skipping what is up to date."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from slidemix.encoders.catalogue import LIGHTER_ENCODERS
from slidemix.encoders.hub import LARGE_MEGABYTES
from slidemix.errors import SlidemixError
from slidemix.execution.config import MachineConfig
from slidemix.execution.hardware import cores
from slidemix.execution.pool import Pool
from slidemix.extraction.config import EmbeddingConfig
from slidemix.extraction.embedder import Embedder, chosen_encoder
from slidemix.extraction.store import FeatureStore
from slidemix.features.reading import read_header
from slidemix.features.spec import FeatureSpec
from slidemix.files import FEATURE_FOLDER
from slidemix.output import Folder, claim
from slidemix.progress import progress, say
from slidemix.sources import Found, Source
from slidemix.status import InputStatus, write_inputs

WORTH_PROCESSES = 16  # sources
HEAVY_GFLOPS = 30
CPU_GFLOPS_PER_CORE = 50


@dataclass(frozen=True)
class Embedded:
    features: dict[str, Source]
    failures: list[InputStatus]  # of sources, and of single cells


def embed_all(
    found: Found,
    out: Path,
    config: EmbeddingConfig,
    machine: MachineConfig,
    stated_mpp: Mapping[str, float | None],
    *,
    overwrite: bool,
    must_match: FeatureSpec | None = None,
    elsewhere: Mapping[str, Path] | None = None,
    within: Folder | None = None,
) -> Embedded:
    """`elsewhere` names feature files that may serve as they are, by id. `within` holds results that rest on `out`."""
    assert found.kind != "features"
    _warn_if_slow(config, found.kind, machine)
    embedder = Embedder.of(found.kind, config, machine)
    if must_match and (conflicts := "; ".join(embedder.spec.conflicts(must_match))):
        raise SlidemixError(f"This encoder is not the run's ({conflicts}). Give the run's own with --weights.")

    in_use = bool(within and within.has_results and not overwrite)
    with claim(out, FEATURE_FOLDER, overwrite=overwrite) as folder:
        store = FeatureStore(folder, embedder)
        store.refuse_mixing()
        paths, waiting = {}, []
        for source in found.sources:
            current = store.find(source, stated_mpp.get(source.id), (elsewhere or {}).get(source.id))
            paths[source.id] = current or store.destination(source, is_trial=in_use)
            if not current:
                waiting.append(source)
                if not overwrite:
                    store.refuse_replacing(source, in_use=in_use)
        hardware = embedder.encoder.hardware
        say(
            f"Embedding {len(waiting)} of {len(paths)} inputs: {embedder.spec}, on {hardware.device} in "
            f"{hardware.precision}."
        )
        failures = []
        with closing(_embed(embedder, waiting, paths, stated_mpp, machine)) as outcomes:
            for outcome in outcomes:
                if outcome.status == "failed":
                    say(f"Failed: {outcome.file}: {outcome.reason}.")
                    failures.append(outcome)
                    del paths[outcome.id]
                elif within and in_use:  # only an input that failed before, and fails again, leaves the results true
                    raise within.refusal()
        failures.sort(key=lambda own: own.id)
        if not paths:
            store.set_aside_changed(found.sources)
            raise SlidemixError(f"No input could be embedded. {failures[0].file}: {failures[0].reason}.")
        paths, removed = store.commit(paths, {own.id for own in failures}, found.root)
        failures += [own for name, path in paths.items() for own in _unreadable_cells(name, path)]
        used = [InputStatus(s.id, "used", "", str(s.path)) for s in found.sources if s.id in paths]
        if not in_use:
            write_inputs(out, used + failures + removed + found.passed_over)
    return Embedded({name: Source.of(name, path) for name, path in paths.items()}, failures)


def _warn_if_slow(config: EmbeddingConfig, kind: str, machine: MachineConfig) -> None:
    name, spec, hardware = chosen_encoder(config.encoder, kind, machine)
    if hardware.device.type == "cpu" and spec.gflops > HEAVY_GFLOPS:
        minutes = spec.gflops * 1000 / (CPU_GFLOPS_PER_CORE * cores()) / 60
        say(f"With no GPU, {name} takes about {minutes:.0f} min per 1,000 images. Lighter: {LIGHTER_ENCODERS[kind]}.")


def _embed(
    embedder: Embedder,
    sources: Sequence[Source],
    paths: Mapping[str, Path],
    stated_mpp: Mapping[str, float | None],
    machine: MachineConfig,
) -> Generator[InputStatus, None, None]:
    megabytes, on_cpu = embedder.encoder.spec.megabytes, embedder.encoder.hardware.device.type == "cpu"
    many = len(sources) >= WORTH_PROCESSES and (not on_cpu or 0 < megabytes < LARGE_MEGABYTES)
    pool = Pool.choose(machine, len(sources), worth_starting=many)
    embed = embedder.embed if pool.is_here else embedder.for_workers()
    work = [partial(embed, source, stated_mpp.get(source.id), paths[source.id]) for source in sources]
    with progress("Embedding", len(sources), "slides" if embedder.kind == "slides" else "folders") as advance:
        for outcome in pool.map(work, 2 * megabytes * 2**20):  # loading holds the weights twice
            yield outcome
            advance(1)


def _unreadable_cells(name: str, features: Path) -> Iterator[InputStatus]:
    origin = read_header(features).origin
    assert origin
    for cell, why in origin.unreadable.items():
        yield InputStatus(f"{name}/{cell}", "failed", why, str(Path(origin.path, cell)))
