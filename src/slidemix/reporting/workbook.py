"""The report's tables as one workbook. Text is written as text, so that 007 stays 007 and nothing runs as a formula."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from xlsxwriter import Workbook

from slidemix.files import atomically
from slidemix.reporting.blocks import Cell, Interval, PValue, Table

LONGEST_NAME = 31  # of a sheet, in Excel


def write_workbook(path: Path, tables: Sequence[Table]) -> None:
    contents = [[_sheet_name(number, table), table.caption] for number, table in enumerate(tables, 1)]
    sheets: dict[str, list[Any]] = {"Contents": [["Sheet", "What it holds"], *contents]}
    sheets |= {name: _flat(table) for (name, _), table in zip(contents, tables, strict=True)}
    with atomically(path) as partial, Workbook(partial, {"in_memory": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # so that the same run gives the same file
        heading, text, decimal = map(book.add_format, ({"bold": True}, {"num_format": "@"}, {"num_format": "0.000"}))
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 1)
            for column, cells in enumerate(zip(*rows, strict=True)):
                longest = max(len(cell) for cell in cells if isinstance(cell, str))
                sheet.set_column(column, column, min(80, max(8, longest + 2)))
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if isinstance(cell, str) and cell:
                        sheet.write_string(row, column, cell, text if row else heading)
                    elif isinstance(cell, int | float) and math.isfinite(cell):
                        is_plain = isinstance(cell, int) or 0 < abs(cell) < 0.001
                        sheet.write_number(row, column, cell, None if is_plain else decimal)


def _sheet_name(number: int, table: Table) -> str:
    return re.sub(r"[\[\]:*?/\\']", " ", f"{number} {table.name}")[:LONGEST_NAME].strip()


def _flat(table: Table) -> list[list[str | float | None]]:
    """A column that holds intervals becomes three."""
    wide = [any(isinstance(row[i], Interval) for row in table.rows) for i in range(len(table.header))]
    header: list[str | float | None] = [
        title + end
        for title, is_wide in zip(table.header, wide, strict=True)
        for end in (("", ", 95% low", ", 95% high") if is_wide else ("",))
    ]
    return [header, *([x for pair in zip(row, wide, strict=True) for x in _values(*pair)] for row in table.rows)]


def _values(cell: Cell, is_wide: bool) -> list[str | float | None]:
    if isinstance(cell, Interval):
        return [cell.missing if cell.estimate["value"] is None else cell.estimate["value"]] + [
            cell.estimate[limit] for limit in ("low", "high")
        ]
    return [cell.value if isinstance(cell, PValue) else cell, *[None] * 2 * is_wide]
