"""Conditions on a table's columns, such as subtype=IDC or age>=50. They are parsed, and never evaluated as code."""

import csv
import operator
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import inf, nextafter

from slidemix.cohort.labels import refuse_unclear_numbers
from slidemix.cohort.measurements import bare, measured
from slidemix.core.errors import SlidemixError, some, unknown
from slidemix.core.text import natural_order, number, spelling_key, tidy
from slidemix.progress import say

ORDERS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OTHER_SPELLINGS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_SIGN = re.compile(r"[=!<>]=|<>|[=<>≠≤≥]")
TELLING_CELLS = 8  # fewer may all lie below 1 by chance

Test = Callable[[str], bool | None]  # whether a cell meets a condition, or None if it cannot tell


@dataclass(frozen=True)
class Condition:
    """A column, a sign, and the values or the number that its cells are compared with."""

    column: str
    sign: str
    operand: str

    @classmethod
    def parse(cls, text: str, is_column: Callable[[str], object] = lambda _: False) -> "Condition":
        """Read a condition. It is cut at its first sign, unless a column's name holds that sign."""
        text = tidy(text)
        readings = [
            cls(
                text[: sign.start()].strip().strip('"'),
                _OTHER_SPELLINGS.get(sign[0], sign[0]),
                text[sign.end() :].strip(),
            )
            for sign in _SIGN.finditer(text)
        ]
        if not (readings := [reading for reading in readings if reading.column and reading.operand]):
            raise SlidemixError(
                "It needs a column, a sign and a value, as in subtype=IDC, site!=A2,AR or 'age>=50'. In a shell, put "
                "quotation marks around a condition with <, > or a space."
            )
        return next((reading for reading in reversed(readings) if is_column(reading.column)), readings[0])

    @property
    def is_order(self) -> bool:
        """Tell whether it compares numbers, rather than listing values."""
        return self.sign in ORDERS

    def listed(self, cells: Collection[str]) -> list[str]:
        """Return the values that it lists. Commas part them, unless they are quoted or are part of a cell's value."""
        if self.is_order:
            return []
        pieces = next(csv.reader([" ".join(self.operand.split())], skipinitialspace=True))
        keys, with_commas = set(map(value_key, cells)), {value_key(cell) for cell in cells if "," in cell}
        values = []
        while pieces:
            lengths = (n for n in range(len(pieces), 1, -1) if value_key(",".join(pieces[:n])) in with_commas)
            taken = next(lengths, 1)
            value = ",".join(pieces[:taken])
            if taken > 1 and all(value_key(piece) in keys for piece in pieces[:taken]):
                apart = ",".join(f'"{piece}"' for piece in pieces[:taken])
                if '"' not in self.operand:
                    raise SlidemixError(f'{value} may be one value or several. Write "{value}" or {apart}.')
                value, taken = pieces[0], 1
            values.append(value.strip())
            pieces = pieces[taken:]
        return list(filter(None, values))

    def absent(self, cells: Collection[str]) -> SlidemixError | None:
        """Return the error for a listed value that no cell has, if there is one."""
        keys = set(map(value_key, cells))
        lacking = [value for value in self.listed(cells) if value_key(value) not in keys]
        known = sorted(set(cells) - {""}, key=natural_order)
        return unknown(f"{self.column} of", lacking[0], known) if lacking else None

    def test(self, cells: Sequence[tuple[str, str]], *, as_written: bool = False) -> Test:
        """Return the test of a column's cells, which are given as (row, text) pairs without the gaps."""
        if not self.is_order:
            keys = set(map(value_key, self.listed({text for _, text in cells})))
            if not keys:
                raise SlidemixError("It lists no value. Give one after the sign.")
            return lambda cell: (value_key(cell) in keys) == (self.sign == "=")
        stated = self.operand.rstrip("%％ ")
        if (bound := number(stated)) is None or re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", stated):
            raise SlidemixError(
                f"{self.sign} compares numbers, and {self.operand!r} is not clearly one. Give one number with no "
                "thousands separator, or list the values that count after =."
            )
        numbers = [(row, bare(text)) for row, text in cells if measured(text) is not None]
        if cells and not numbers:
            raise SlidemixError(
                f"{self.sign} compares numbers, and the column holds {some(sorted({text for _, text in cells}), 5)}. "
                "List the values that count after =."
            )
        refuse_unclear_numbers(self.column, numbers)
        has_sign = stated != self.operand
        if (has_sign or not as_written) and _may_be_shares([text for _, text in cells]):
            _doubt_percentage(self.column, bound, len(cells), has_sign=has_sign)

        def test(cell: str) -> bool | None:
            answers = {ORDERS[self.sign](end, bound) for end in _ends(cell)}
            return answers.pop() if len(answers) == 1 else None

        return test


def value_key(text: str) -> str:
    """Return a key that all spellings of a value share, as 1.5, 1,5 and 1.50 do. The codes 01 and 1 stay apart."""
    value = number(text) if re.fullmatch(r"[+-]?\d*[.,]\d+", text) else None
    return spelling_key(text) if value is None else f"{value:.15g}"


def _doubt_percentage(column: str, bound: float, cells: int, *, has_sign: bool) -> None:
    """Refuse a bound such as 20 or 20% for a column that may hold 20% as 0.2. If it has few cells, only warn."""
    if not (has_sign or 1 <= bound <= 100):
        return
    doubt = (
        f"Column {column!r} holds numbers from 0 to 1, as a workbook stores percentages. If they are shares, write "
        f"{bound / 100:g} for {bound:g}%. If they are not, write {bound:g} and add --as-written {column!r}."
    )
    if has_sign or cells >= TELLING_CELLS:
        raise SlidemixError(doubt)
    say(doubt)


def _may_be_shares(cells: Sequence[str]) -> bool:
    """Tell whether a cell such as 0.2 may stand for 20%. A workbook keeps >90% as text beside its shares."""
    values = [value for cell in cells if not cell.endswith(("%", "％")) and (value := measured(cell)) is not None]
    return any(value % 1 for value in values) and all(0 <= value <= 1 for value in values)


def _ends(cell: str) -> tuple[float, ...]:
    """Return the least and the greatest number that a cell may stand for: >89 is anything above 89."""
    if (value := measured(cell)) is None:
        return ()
    is_reached = cell[0] in "≤≥" or "=" in cell
    if cell[0] in ">≥＞":
        return value if is_reached else nextafter(value, inf), inf
    if cell[0] in "<≤＜":  # a detection limit, below which lies zero at the least
        return 0 if value > 0 else -inf, value if is_reached else nextafter(value, -inf)
    return (value,)
