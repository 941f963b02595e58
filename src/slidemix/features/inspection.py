"""Checking feature files before any are used, and finding repeats among them by content."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from slidemix.errors import InputError, SlidemixError
from slidemix.features.bags import Part
from slidemix.features.description import Description, Origin
from slidemix.features.reading import read_features, read_header
from slidemix.sources import Source

SAMPLED_CELLS = 32
CHUNK_ROWS = 4096
LARGEST_VALUE = 1e15  # its square still fits a float32


@dataclass(frozen=True)
class Inspected:
    part: Part
    description: Description
    cells: np.ndarray | None  # pixel digests
    origin: Origin | None


def inspect(source: Source) -> Inspected:
    header, features = read_header(source.path), read_features(source.path)
    multipliers = np.frombuffer(hashlib.shake_128(b"slidemix").digest(8 * features.shape[1]), "<u8") | 1
    row_hashes = []
    for start in range(0, len(features), CHUNK_ROWS):
        chunk = features[start : start + CHUNK_ROWS].astype(np.float32)
        if not (np.abs(chunk) < LARGEST_VALUE).all():
            raise InputError("it holds NaN, infinity or absurdly large values. Extract it again, in float32")
        row_hashes.append(chunk.view(np.uint32) @ multipliers)
    cells = header.pixel_digests
    part = Part(
        id=source.id,
        path=source.path,
        digest=hashlib.sha256(np.sort(np.concatenate(row_hashes)).tobytes()).hexdigest()[:32],
        origin_digest=header.origin.digest if header.origin else None,
        instances=len(features),
        cell_sample=[] if cells is None else [f"{digest:x}" for digest in np.unique(cells)[:SAMPLED_CELLS]],
    )
    return Inspected(part, header.description, cells, header.origin)


def common_description(files: list[Inspected]) -> Description:
    """What all the files agree on. The odd one out is the one that gets named."""
    counts = Counter(file.description for file in files)
    ordered = sorted(files, key=lambda file: -counts[file.description])
    common = ordered[0].description
    for file in ordered:
        if conflicts := "; ".join(file.description.conflicts(common)):
            raise SlidemixError(
                f"{file.part.path} was not made like the other feature files ({conflicts}). "
                "Extract them all in the same way, or remove it."
            )
        common = common.merged(file.description)
    return common


@dataclass(frozen=True)
class Repeats:
    parts: dict[str, Part]  # by file id, without the repeated files, and with repeated cells dropped
    skipped: dict[str, str]  # why each other file is left out
    links: list[tuple[str, str]]  # patients who share content


def find_repeats(files: list[Inspected], patients: dict[str, str]) -> Repeats:
    """Within a patient, a slide or cell counts once. Patients who share a bag are linked.

    A few cells that unlinked patients share are dropped from all of them: a blank picture that
    turns up everywhere must not tie the cohort into one group.
    """
    skipped, links, kept = {}, [], []
    holders: dict[str, dict[str, str]] = defaultdict(dict)  # digest to patient to file
    for file in files:
        patient = patients[file.part.id]
        if twins := [holders[d][patient] for d in file.part.digests if patient in holders[d]]:
            skipped[file.part.id] = f"it has the same content as {twins[0]}"
            continue
        kept.append(file)
        for digest in file.part.digests:
            holders[digest][patient] = file.part.id
            links.append((next(iter(holders[digest])), patient))

    owners, cell_counts = defaultdict(set), Counter[str]()
    for file in kept:
        for cell in () if file.cells is None else set(file.cells.tolist()):
            owners[cell].add(patients[file.part.id])
            cell_counts[patients[file.part.id]] += 1
    shared = Counter(pair for own in owners.values() if len(own) <= 20 for pair in combinations(sorted(own), 2))
    twins_by_cells = {pair for pair, count in shared.items() if 2 * count > min(map(cell_counts.__getitem__, pair))}
    strays = {
        cell
        for cell, own in owners.items()
        if len(own) > 1 and not all(pair in twins_by_cells for pair in combinations(sorted(own), 2))
    }

    parts, seen = {}, set()
    for file in kept:
        dropped = []
        for row, cell in enumerate(() if file.cells is None else file.cells.tolist()):
            if cell in strays or (patients[file.part.id], cell) in seen:
                dropped.append(row)
            seen.add((patients[file.part.id], cell))
        if len(dropped) == file.part.instances:
            skipped[file.part.id] = "all of its cells are found in other folders too"
        else:
            parts[file.part.id] = file.part.model_copy(update={"dropped": dropped})
    remaining = {patients[name] for name in parts}
    pairs = [(a, b) for a, b in [*links, *sorted(twins_by_cells)] if a != b and {a, b} <= remaining]
    return Repeats(parts, skipped, pairs)
