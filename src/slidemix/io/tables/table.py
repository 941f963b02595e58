"""Reading a table as people save it, with every cell as text."""

import csv
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from io import StringIO
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

import chardet
import clevercsv
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from slidemix.core.errors import SlidemixError, some, unknown
from slidemix.core.text import spelling_key, tidy
from slidemix.io.tables.missing import GDC_EMPTY

TableLike: TypeAlias = str | Path | pd.DataFrame

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_MEGABYTES, MAX_ROWS, MAX_CELLS = 200, 1_000_000, 50_000_000
HEADER_WITHIN_ROWS = 50
SNIFFED_LINES = 60
MIN_CONFIDENCE = 0.75  # of the encoding. Unicode and plain ASCII lie above it, and guesses among code pages far below


@dataclass(frozen=True)
class Table:
    """A table that was read, with every cell as text."""

    name: str
    cells: pd.DataFrame  # indexed by row number as a spreadsheet shows it
    numeric: frozenset[str] = frozenset()  # columns stored as numbers, which cannot hold leading zeros
    doubt: str = ""  # about the encoding; it matters only in a column that is used and is not plain ASCII
    of_patients: frozenset[str] = frozenset()  # columns that were joined from a table of patients

    def find(self, name: str) -> str | None:
        """Return the column's name as the table spells it, or None if it has no such column."""
        columns = list(self.cells)
        matches = [c for c in columns if c == name] or [c for c in columns if heading_key(c) == heading_key(name)]
        if len(matches) > 1:
            raise SlidemixError(f"{self.name} has {len(matches)} columns named {name!r}. Rename all but one.")
        return matches[0] if matches else None

    def column(self, name: str) -> str:
        """Return the column's name as the table spells it. Refuse one that is missing or may be garbled."""
        if (found := self.find(name)) is None:
            raise SlidemixError(f"{self.name}: {unknown('column', name, self.cells)} {self.doubt}".strip())
        if self.doubt and not all(map(str.isascii, self.cells[found])):
            raise SlidemixError(self.doubt)
        return found

    def first_of(self, usual_names: Sequence[str]) -> str | None:
        """Return the first of these columns that the table has, as it spells it."""
        return next((self.column(name) for name in usual_names if self.find(name)), None)


def heading_key(header: str) -> str:
    """Return what a heading has in common with its other spellings."""
    return "".join(c for c in spelling_key(header) if c not in "_-.")


def is_named(column: str, names: Iterable[str]) -> bool:
    """Say whether the column is among these, however its heading is spelled."""
    return heading_key(column) in map(heading_key, names)


def read_table(
    table: TableLike, wanted: Collection[str] = (), sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Read a text file, workbook or data frame. `wanted` names columns that mark the sheet and the header row."""
    if isinstance(table, pd.DataFrame):
        frame = table.reset_index() if any(table.index.names) else table
        rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
        return _from_rows("the table", [list(frame), *rows], wanted)
    path = Path(table)
    if not path.is_file():
        raise SlidemixError(f"The table {path} does not exist. Give a CSV, TSV, xlsx, xls or ods file.")
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise SlidemixError(f"{path} is over {MAX_MEGABYTES} MB. Keep only the columns that you need.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _from_rows(path.name, _workbook_rows(path, wanted, sheet), wanted)
    text, doubt = _decode(path, encoding)
    return replace(_from_rows(path.name, _text_rows(path, text), wanted, delimited=True), doubt=doubt)


def _decode(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return a file's text, and the refusal for any use of its cells beyond ASCII if their encoding is in doubt."""
    raw = path.read_bytes()
    if encoding:
        try:
            return raw.decode(encoding), ""
        except LookupError as error:
            raise SlidemixError(
                f"There is no encoding {encoding!r}. Give --encoding a name such as cp1250 or gbk."
            ) from error
        except UnicodeError as error:
            raise SlidemixError(
                f"{path} is not written in {encoding}. Give another --encoding, or leave it out."
            ) from error
    guess = chardet.detect(raw, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(raw) + 1)
    if not guess["encoding"]:
        raise _not_text(path)
    text = raw.decode(guess["encoding"], "replace")
    if guess["confidence"] >= MIN_CONFIDENCE:
        return text, ""
    return text, (
        f"The encoding of {path.name} is unclear. Give it with --encoding, such as cp1252 (Western Europe and the "
        "Americas), cp1250 (Central Europe), gbk (Chinese) or cp932 (Japanese), or save the table as CSV (UTF-8) or "
        "xlsx."
    )


def _not_text(path: Path) -> SlidemixError:
    return SlidemixError(f"{path} is not a text table: it holds binary data. Save it as CSV (UTF-8) or xlsx.")


def _text_rows(path: Path, text: str) -> list[list[str]]:
    if "\0" in text:
        raise _not_text(path)
    lines = StringIO(text, newline=None).readlines()
    sample = [line for line in lines[:SNIFFED_LINES] if not line.startswith("#")] or lines[:SNIFFED_LINES]
    dialect = clevercsv.Sniffer().sniff("".join(sample), delimiters=[",", ";", "\t", "|"])
    reader = csv.reader(lines, delimiter=(dialect and dialect.delimiter) or ",", skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise SlidemixError(f"{path}, row {len(rows) + 1}: {error}. Look there for a stray quotation mark.") from error
    return rows


def _workbook_rows(path: Path, wanted: Collection[str], sheet: str | None) -> list[list[Any]]:
    sheets, has_merges = {}, path.suffix.lower() != ".ods"  # calamine cannot read those of an ods file
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet and sheet not in book.sheet_names:
                raise unknown("sheet", sheet, book.sheet_names)
            for name in [sheet] if sheet else book.sheet_names:
                content = book.get_sheet_by_name(name, load_merged_cells=has_merges)
                last_row, last_column = content.end or (0, 0)
                _check_size(path.name, last_row, last_column)
                sheets[name] = rows = content.to_python(skip_empty_area=False)
                for (top, left), (bottom, _) in content.merged_cell_ranges if has_merges else ():
                    for row in rows[top + 1 : bottom + 1]:  # a cell merged down a patient's rows holds for each
                        row[left : left + 1] = rows[top][left : left + 1]
    except CalamineError as error:
        raise SlidemixError(f"{path} is not a readable workbook ({error}). Save it again, with no password.") from error
    hits = {name: max(_hits(rows, wanted), default=-1) for name, rows in sheets.items()}
    best = [name for name in sheets if hits[name] == max(hits.values())]
    if len(best) > 1 and hits[best[0]] > 0:
        raise SlidemixError(f"{path}: the sheets {some(best)} all have {some(wanted)}. Name one with --sheet.")
    return sheets[best[0]]


def _check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise SlidemixError(f"{name} has over {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Keep only what you need.")


def _hits(rows: list[list[Any]], wanted: Collection[str]) -> list[int]:
    """Return, for each row that could be the header, how many wanted names it holds."""
    keys = set(map(heading_key, wanted))
    return [len(keys & {heading_key(_text(cell)) for cell in row}) for row in rows[:HEADER_WITHIN_ROWS]]


def _text(cell: Any) -> str:
    text = str(int(cell)) if isinstance(cell, float) and cell.is_integer() else tidy(str(cell))
    return "" if text == GDC_EMPTY else text


def _header_row(texts: list[list[str]], hits: list[int]) -> int:
    """Return the row with the most wanted names, or else the first that is about as wide as the table."""
    filled = [sum(map(bool, row)) for row in texts[:HEADER_WITHIN_ROWS]]
    comments = len(list(takewhile(lambda row: row and row[0].startswith("#"), texts)))
    # cBioPortal describes its columns in four such lines. A single one may be the header itself, as in "#,slide".
    is_below_comments = comments < len(filled) and (hits[comments] > 0 or (comments > 1 and not hits[comments - 1]))

    def merit(row: int) -> tuple[int, bool]:
        wanted_names = hits[row] if filled[row] > 1 else 0  # a title may be a column's name
        return wanted_names, 2 * filled[row] > max(filled)

    return max(range(comments if is_below_comments else 0, len(filled)), key=merit)


def _from_rows(name: str, rows: list[list[Any]], wanted: Collection[str], delimited: bool = False) -> Table:
    _check_size(name, len(rows), max(map(len, rows), default=0))
    texts = [[_text(cell) for cell in row] for row in rows]
    if not any(map(any, texts[:HEADER_WITHIN_ROWS])):
        raise SlidemixError(f"{name} is empty. It needs a header and a row per slide or patient.")
    start = _header_row(texts, _hits(rows, wanted))
    header = texts[start]
    body = {}
    for number, row in enumerate(texts[start + 1 :], start + 2):
        if delimited and any(row[len(header) :]):
            raise SlidemixError(
                f"{name}, row {number} has more cells than the header. Put quotation marks around values "
                "that contain the separator."
            )
        if any(row) and row != header:
            body[number] = (row + [""] * len(header))[: len(header)]
    if not body:
        raise SlidemixError(f"{name} has no rows below its header. It needs a row per slide or patient.")
    columns = [title or f"column {i + 1}" for i, title in enumerate(header)]
    numeric = {
        c for row in rows[start + 1 :] for c, cell in zip(columns, row, strict=False) if isinstance(cell, int | float)
    }
    return Table(name, pd.DataFrame(list(body.values()), list(body), columns, dtype=object), frozenset(numeric))
