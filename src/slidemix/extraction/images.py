"""One slide or folder of cells into one feature file."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import astuple
from pathlib import Path
from typing import Literal

import numpy as np

from slidemix.encoders.encoder import Encoder
from slidemix.errors import InputError
from slidemix.features.reading import MAX_INSTANCES
from slidemix.features.spec import FeatureSpec, Geometry, Origin
from slidemix.features.writing import FeatureWriter, write_features
from slidemix.progress import progress
from slidemix.slides.cells import pixel_digest, read_cell
from slidemix.slides.config import TilingConfig
from slidemix.slides.opening import open_slide
from slidemix.slides.tiling import plan_tiles
from slidemix.sources import Source

BATCHES_AHEAD = 2


def describe(encoder: Encoder, kind: Literal["slides", "cells"], tiling: TilingConfig) -> FeatureSpec:
    cut = {name: getattr(tiling, name) for name in TilingConfig.model_fields}
    return FeatureSpec(
        width=encoder.width,
        encoder=encoder.name,
        weights_sha256=encoder.weights_sha256,
        preprocessing=f"{encoder.spec.preprocessing}, read-out {encoder.spec.readout}",
        kind=kind,
        icc_profile="ignored",
        **({**cut, "tile_um": tiling.mpp * tiling.tile_px} if kind == "slides" else {}),
    )


def embed_slide(
    source: Source,
    out: Path,
    encoder: Encoder,
    tiling: TilingConfig,
    slide_mpp: tuple[float, float],
    origin: Origin,
    readers: int,
) -> None:
    with open_slide(source.path) as slide:
        plan = plan_tiles(slide, slide_mpp, tiling)
        if len(plan.coords) > MAX_INSTANCES:
            raise InputError(f"it has over {MAX_INSTANCES:,} tiles of tissue. Use a larger --tile-px or --mpp")
        geometry = Geometry(
            tile=plan.level0_tile_px,
            bounds=astuple(slide.bounds),
            slide_mpp=slide_mpp,
            enlargement=plan.enlargement,
            dropped=plan.dropped,
        )

        def read(index: int) -> np.ndarray:
            return encoder.prepare(slide.read(plan.region(index), (tiling.tile_px, tiling.tile_px)))

        with write_features(out, describe(encoder, "slides", tiling)) as writer:
            _stream(read, len(plan.coords), encoder, writer, readers, source.id, "tiles")
            writer.describe_tiles(plan.coords, geometry, plan.thumbnail, plan.mask)
            writer.describe_origin(origin)


def embed_cells(source: Source, out: Path, encoder: Encoder, origin: Origin, readers: int) -> None:
    names = [file.relative_to(source.path).as_posix() for file in source.files]
    digests: dict[int, int] = {}
    unreadable: dict[str, str] = {}

    def read(index: int) -> np.ndarray | None:
        try:
            image = read_cell(source.files[index])
        except InputError as error:
            unreadable[names[index]] = str(error)
            return None
        digests[index] = pixel_digest(image)
        return encoder.prepare(image)

    with write_features(out, describe(encoder, "cells", TilingConfig())) as writer:
        _stream(read, len(names), encoder, writer, readers, source.id, "cells")
        if not digests:
            raise InputError(f"none of its {len(names)} images is readable. Copy them again")
        writer.describe_cells([names[i] for i in sorted(digests)], [digests[i] for i in sorted(digests)])
        writer.describe_origin(origin.model_copy(update={"unreadable": dict(sorted(unreadable.items()))}))


def _stream(
    read: Callable[[int], np.ndarray | None],
    count: int,
    encoder: Encoder,
    writer: FeatureWriter,
    readers: int,
    name: str,
    unit: str,
) -> None:
    with (
        progress(name, count, unit) as advance,
        closing(_read_ahead(read, count, encoder.batch_size, readers)) as batches,
    ):
        for batch in batches:
            if pictures := [picture for picture in batch if picture is not None]:
                writer.append(encoder(np.stack(pictures)))
            advance(len(batch))


def _read_ahead(
    read: Callable[[int], np.ndarray | None], count: int, batch_size: int, readers: int
) -> Generator[list[np.ndarray | None], None, None]:
    """Batches in order, with the next few being read meanwhile. Closing it waits for the readers."""
    with ThreadPoolExecutor(readers) as pool:
        ahead: deque[list[Future[np.ndarray | None]]] = deque()
        for start in range(0, count, batch_size):
            ahead.append([pool.submit(read, i) for i in range(start, min(start + batch_size, count))])
            if len(ahead) > BATCHES_AHEAD:
                yield [future.result() for future in ahead.popleft()]
        for batch in ahead:
            yield [future.result() for future in batch]
