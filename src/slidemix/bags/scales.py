"""Finding the feature files of a cohort that are on another scale than the rest."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from slidemix.bags.inspection import Inspected
from slidemix.core.errors import some
from slidemix.progress import say

# Times the usual file's. An encoder's differ by less than 2, but a case's one vector may hold counts.
NOTABLE, LARGEST_BAG, LARGEST_VECTOR = 3, 20, 1000
HALVES_APART = 4  # widths of the closest half of the files, on a log scale: about five standard deviations
MIN_COMPARED = 8  # files, and features, from which the usual size can be told
UNIT_ROUNDING = 1e-3  # of a normalised row's length, in half precision
MIN_NORMALISED = 0.02  # of the files; fewer can have a length of 1 by chance
ODD_SCALE = f"over {NOTABLE} times larger or smaller than those of most files"


def on_one_scale(
    files: Mapping[str, Inspected], causes: Mapping[str, str]
) -> tuple[dict[str, Inspected], dict[str, str]]:
    """Return what `inspect_all` gave, with the files on another scale moved from the good ones to the `causes`.

    Those that only stand out get a note.
    """
    faults, odd = _out_of_scale(files)
    if odd:
        say(odd_scale_caution(some(odd, 3)))
    noted = {**files, **{name: replace(files[name], note=f"its features are {ODD_SCALE}") for name in odd}}
    return {name: inspected for name, inspected in noted.items() if name not in faults}, {**causes, **faults}


def odd_scale_caution(files: str) -> str:
    """Return the caution about the files that are used although their scale stands out."""
    return (
        f"The features of {files} are {ODD_SCALE}. If they were normalised in another way, the figures can be too "
        "high or too low: extract them as the others."
    )


def _out_of_scale(files: Mapping[str, Inspected]) -> tuple[dict[str, str], list[str]]:
    """Return, by id, what is wrong with files whose features are mostly far larger than the others', and the odd ids.

    One such file would set every feature's spread, and so blur the differences between all the others. Files that
    stand out less, or are far smaller, may be right. They are only odd, unless L2 normalisation sets them apart.
    """
    if len(ratios := _relative_sizes(files)) < MIN_COMPARED:
        return {}, []
    reach = usual_reach(np.array(list(ratios.values())))
    are_vectors = np.median([files[name].file.instances for name in ratios]) == 1
    largest, notable = max(LARGEST_VECTOR if are_vectors else LARGEST_BAG, reach), max(NOTABLE, reach)
    causes = {
        name: f"its features are {ratio:,.0f} times as large as those of most files, or a few of its rows are damaged. "
        "Extract it as they were, or give counts as logarithms"
        for name, ratio in ratios.items()
        if ratio > largest
    }
    causes |= _normalised_apart(files)
    return causes, [name for name, ratio in ratios.items() if name not in causes and max(ratio, 1 / ratio) > notable]


def usual_reach(sizes: np.ndarray) -> float:
    """Return how many times the median a size can be by the spread of these sizes alone. Zeros do not count.

    Counts and areas differ widely between all files, and the largest of those is no stranger.
    """
    if len(logs := np.sort(np.log(sizes[sizes > 0], dtype=float))) < 2:
        return 1.0
    half = max(2, len(logs) // 2)
    return float(np.exp(HALVES_APART * (logs[half - 1 :] - logs[: 1 - half]).min()))


def _relative_sizes(files: Mapping[str, Inspected]) -> dict[str, float]:
    """Return, by id, how many times as large a file's features mostly are as the median file's. Blanks have none."""
    filled = {name: inspected.magnitude for name, inspected in files.items() if inspected.magnitude.any()}
    if len({len(magnitude) for magnitude in filled.values()}) != 1:
        return {}
    magnitudes = np.stack(list(filled.values()))
    usual = np.median(magnitudes, axis=0)
    if np.count_nonzero(usual) < MIN_COMPARED:
        return {}
    ratios = np.median(magnitudes[:, usual > 0] / usual[usual > 0], axis=1)
    return {name: float(ratio) for name, ratio in zip(filled, ratios, strict=True) if ratio}


def _normalised_apart(files: Mapping[str, Inspected]) -> dict[str, str]:
    """Return the fewer files' fault, if some have rows of length 1 and others far longer ones.

    Whoever normalised one batch has made it easy to tell from the others, and its diagnoses with it.
    """
    lengths = {name: np.linalg.norm(inspected.magnitude) for name, inspected in files.items()}
    dense = [name for name, inspected in files.items() if np.median(inspected.magnitude)]  # one count has length 1 too
    normalised = [name for name in dense if abs(lengths[name] - 1) < UNIT_ROUNDING]
    plain = [name for name in dense if lengths[name] > NOTABLE]
    if len(normalised) < max(2, MIN_NORMALISED * len(files)):
        return {}
    fewer, theirs, others = (
        (normalised, "are", "are not") if len(normalised) < len(plain) else (plain, "are not", "are")
    )
    return dict.fromkeys(fewer, f"its features {theirs} L2-normalised, and most files' {others}. Treat them all alike")
