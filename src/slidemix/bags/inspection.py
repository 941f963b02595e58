"""The one pass over the feature files before training: checking them, and naming them by content."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from slidemix.bags.bags import FeatureFile, digest_of, in_chunks, ordered_digest_of, row_hashes
from slidemix.bags.clusters import Exclusion
from slidemix.bags.sketches import directions, sketch_of
from slidemix.bags.working_set import WorkingSetWriter
from slidemix.core.errors import InputError, SlidemixError
from slidemix.core.execution.hardware import cores
from slidemix.core.execution.pool import Pool
from slidemix.core.execution.threads import ahead, one_blas_thread
from slidemix.io.discovery import FoundInput
from slidemix.io.features.reading import read_file, version_of
from slidemix.io.features.spec import FeatureSpec, Origin
from slidemix.progress import progress
from slidemix.regions.drawn import Drawn

SAMPLED_CELLS = 32
LARGEST_VALUE = 1e15  # its square still fits a float32
MAX_READERS = 8
FILES_IN_A_PIECE = 16  # on a cluster


@dataclass(frozen=True)
class Inspected:
    """A feature file that has been read and found usable."""

    file: FeatureFile
    spec: FeatureSpec
    cells: np.ndarray | None  # pixel digests
    origin: Origin | None
    mean: np.ndarray  # of all its instances
    magnitude: np.ndarray  # each feature's root mean square
    note: str = ""  # for inputs.csv, once it has been compared with the cohort's other files

    def scanned_at(self, slide_mpp: float | None) -> "Inspected":
        """Return it with the tiles' spacing in micrometres, if the scan's pixel size is given."""
        if not (slide_mpp and self.spec.step_px):
            return self
        return replace(self, spec=self.spec.model_copy(update={"step_um": slide_mpp * self.spec.step_px}))


def inspect(
    found: FoundInput,
    working_set: WorkingSetWriter | None = None,
    dropped: Sequence[int] = (),
    drawn: Drawn | None = None,
    exclusion: Exclusion | None = None,
    threads: int = 1,
) -> Inspected:
    """Read and check one feature file, and add it to the working set. One that the set has had is not read again."""
    version = version_of(found.path)
    read = partial(_read, found, version, working_set, dropped, drawn, exclusion, threads)
    if not working_set:
        return read()
    return working_set.read_once(_key(found, version, dropped, drawn, exclusion), read)


def _key(
    found: FoundInput, version: str, dropped: Sequence[int], drawn: Drawn | None, exclusion: Exclusion | None
) -> Hashable:
    choice = tuple(dropped), drawn.model_dump_json() if drawn else None, exclusion.fingerprint if exclusion else None
    return found.id, found.path, version, choice


def _read(
    found: FoundInput,
    version: str,
    working_set: WorkingSetWriter | None,
    dropped: Sequence[int],
    drawn: Drawn | None,
    exclusion: Exclusion | None,
    threads: int,
) -> Inspected:
    header, features = read_file(found.path)
    width = features.shape[1]
    chunks = in_chunks(features)
    hashes, projections, sums, squares = zip(
        *(ahead(_summary, chunks, threads) if threads > 1 else map(_summary, chunks)), strict=True
    )
    cells, projected = header.pixel_digests, np.concatenate(projections)
    file = FeatureFile(
        id=found.id,
        path=found.path,
        digest=digest_of(hashes),
        origin_digest=header.origin.digest if header.origin else None,
        sketch=sketch_of(projected, width, features),
        instances=len(features),
        cell_sample=[] if cells is None else [f"{digest:x}" for digest in np.unique(cells)[:SAMPLED_CELLS]],
        dropped=list(dropped),
        drawn=drawn,
        version=version,
        ordered_digest=ordered_digest_of(hashes, features, header.coords),
    )
    file = exclusion.applied(file, header, features) if exclusion else file
    if working_set and file.size:
        working_set.add(file, header, features)
    magnitude = np.sqrt(np.sum(squares, 0, float) / len(features)).astype(np.float32)
    return Inspected(file, header.spec, cells, header.origin, np.sum(sums, 0, float) / len(features), magnitude)


def _summary(chunk: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return some rows' hashes, projections, sum and sum of squares, having refused values that cannot be used."""
    if not -LARGEST_VALUE < chunk.min() <= chunk.max() < LARGEST_VALUE:
        raise InputError("it holds NaN, infinity or absurdly large values. Extract it again, in float32")
    total, squares = np.ones(len(chunk), np.float32) @ chunk, np.einsum("nd,nd->d", chunk, chunk)
    return row_hashes(chunk), chunk @ directions(chunk.shape[1]), total, squares


def inspect_all(
    inputs: Collection[FoundInput],
    working_set: WorkingSetWriter | None = None,
    drawn: Mapping[str, Drawn] | None = None,
    exclusion: Exclusion | None = None,
) -> tuple[dict[str, Inspected], dict[str, str]]:
    """Return the good files, and what is wrong with the others, by id."""
    readers = min(cores(), MAX_READERS)
    threads = readers if len(inputs) == 1 else 1  # one file has all the readers to itself

    def outcome(found: FoundInput) -> Inspected | str:
        try:
            return inspect(found, working_set, drawn=(drawn or {}).get(found.id), exclusion=exclusion, threads=threads)
        except InputError as error:
            return str(error)

    if working_set and working_set.machine.ray:
        _read_on_cluster(inputs, working_set, drawn or {}, exclusion)
    good, bad = {}, {}
    with progress("Reading features", len(inputs), "files") as advance, one_blas_thread():
        for found, result in zip(inputs, ahead(outcome, inputs, readers), strict=True):
            if isinstance(result, str):
                bad[found.id] = result
            else:
                good[found.id] = result
            advance(1)
    return good, bad


def _read_on_cluster(
    inputs: Collection[FoundInput],
    working_set: WorkingSetWriter,
    drawn: Mapping[str, Drawn],
    exclusion: Exclusion | None,
) -> None:
    """Fill the working set from the nodes. Damaged files, and vectors in a table or in memory, are left to be read."""
    files = [
        (found, drawn.get(found.id))
        for found in inputs
        if found.path.is_file()
        and not working_set.has_read(_key(found, version_of(found.path), (), drawn.get(found.id), exclusion))
    ]
    shares = [files[start : start + FILES_IN_A_PIECE] for start in range(0, len(files), FILES_IN_A_PIECE)]
    scratch, pool = working_set.path.parent, Pool.choose(working_set.machine, len(shares), worth_starting=True)
    work = [partial(_read_share, share, exclusion, scratch) for share in shares]
    with progress("Reading features on Ray", len(shares), "pieces") as advance:
        for part in pool.map(work, out=scratch, inputs=[[found.path for found, _ in share] for share in shares]):
            working_set.absorb(part)
            advance(1)


@one_blas_thread()
def _read_share(
    files: Sequence[tuple[FoundInput, Drawn | None]], exclusion: Exclusion | None, scratch: Path
) -> WorkingSetWriter:
    part = WorkingSetWriter(scratch)  # under a new name, so a second attempt never adds to the first one's file
    for found, drawn in files:
        with suppress(InputError):
            inspect(found, part, drawn=drawn, exclusion=exclusion)
    return part


def common_spec(files: Collection[Inspected]) -> FeatureSpec:
    """Return what all the files agree on, or refuse them and name the odd one out."""
    counts = Counter(inspected.spec for inspected in files)
    ordered = sorted(files, key=lambda inspected: -counts[inspected.spec])
    common = ordered[0].spec
    for inspected in ordered:
        if conflicts := "; ".join(inspected.spec.conflicts(common, in_one_cohort=True)):
            raise SlidemixError(
                f"{inspected.file.path} was not made like the other feature files ({conflicts}). "
                "Extract them all in the same way, or remove it."
            )
        common = common.merged(inspected.spec)
    with_profile = sum(bool(file.spec.has_profile) for file in files)
    return common.model_copy(update={"files_with_profile": (with_profile, len(files))}) if with_profile else common
