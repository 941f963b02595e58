"""How many tiles or cells there are, and how long they would take, without embedding any."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from slidemix.cohort.matching import Entry
from slidemix.encoders.catalogue import LIGHTER_ENCODERS
from slidemix.errors import InputError
from slidemix.execution.config import MachineConfig
from slidemix.execution.hardware import Hardware
from slidemix.extraction.config import EmbeddingConfig
from slidemix.extraction.embedder import chosen_encoder, tiling_for
from slidemix.progress import counted
from slidemix.slides.opening import open_slide, scan_mpp
from slidemix.slides.tiling import level0_tile_px, plan_tiles, tile_grid

MASKED_SLIDES = 6


@dataclass(frozen=True)
class Size:
    instances: int  # of a slide: if it were all tissue
    mpp: float | None = None


def measure(
    entries: Sequence[Entry], kind: str, config: EmbeddingConfig, machine: MachineConfig
) -> tuple[dict[str, Size], dict[str, str]]:
    """Sizes from the files' headers, and why the other files would fail, by id."""
    if kind == "cells":
        return {entry.source.id: Size(len(entry.source.files)) for entry in entries}, {}
    sizes, bad = {}, {}
    tiling = tiling_for(chosen_encoder(config.encoder, kind, machine)[1], config.tiling)
    for entry in counted(entries, "Opening slides", "slides"):
        try:
            with open_slide(entry.source.path) as slide:
                mpp = scan_mpp(slide, entry.slide_mpp, config.images.slide_mpp)
                sizes[entry.source.id] = Size(
                    len(tile_grid(slide, level0_tile_px(mpp, tiling), tiling.overlap)), mpp[0]
                )
        except InputError as error:
            bad[entry.source.id] = str(error)
    return sizes, bad


def embedding_estimate(
    entries: Sequence[Entry], sizes: Mapping[str, Size], kind: str, config: EmbeddingConfig, machine: MachineConfig
) -> str:
    name, spec, hardware = chosen_encoder(config.encoder, kind, machine)
    config = config.replace(tiling=tiling_for(spec, config.tiling))
    count = sum(sizes[entry.source.id].instances for entry in entries)
    said = f"{count:,} cell images."
    if kind == "slides":
        sample = entries[:: -(-len(entries) // MASKED_SLIDES)]
        tiles = sum(_tissue_tiles(entry, config) for entry in counted(sample, "Finding tissue", "slides"))
        count = round(count * tiles / sum(sizes[entry.source.id].instances for entry in sample))
        said = f"About {count:,} tiles, judging by the tissue on {len(sample)} slides."
    if not spec.gflops:
        return said
    minutes = count * spec.gflops / _gflops_per_second(hardware) / 60
    duration = f"{minutes / 60:,.1f} hours" if minutes > 90 else f"{max(1, round(minutes))} min"
    return (
        f"{said} With {name} ({spec.megabytes:,} MB of weights) on {hardware.device}, embedding would take at least "
        "about "
        f"{duration} and write {count * spec.width * 4 / 1e6:,.0f} MB."
        + (f" Lighter: {LIGHTER_ENCODERS[kind]}." if minutes > 90 and spec.gflops > 30 else "")
    )


def _tissue_tiles(entry: Entry, config: EmbeddingConfig) -> int:
    try:
        with open_slide(entry.source.path) as slide:
            return len(
                plan_tiles(slide, scan_mpp(slide, entry.slide_mpp, config.images.slide_mpp), config.tiling).coords
            )
    except InputError:
        return 0


def _gflops_per_second(hardware: Hardware) -> float:
    side = 1024 if hardware.device.type == "cpu" else 4096
    matrix, seconds = torch.ones(side, side, device=hardware.device, dtype=hardware.dtype), []
    for _ in range(4):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds) / 1e9
