"""What became of each file and table row: the rows of inputs.csv."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Fate:
    id: str
    status: Literal["used", "skipped", "failed"]
    reason: str = ""
    file: str = ""
    row: str = ""  # as a spreadsheet numbers it


def tally(fates: Iterable[Fate]) -> str:
    counts = Counter(fate.status for fate in fates)
    return f"{counts['used']} used, {counts['skipped']} skipped, {counts['failed']} failed"
