"""Pairing table rows with files, and giving every row and file left over its reason."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PureWindowsPath

import pandas as pd

from slidemix.cohort.config import MPP_COLUMNS, USUAL_PATIENT_COLUMNS, USUAL_SITE_COLUMNS, TableConfig
from slidemix.cohort.tables import Table, TableLike, read_table
from slidemix.errors import SlidemixError, some
from slidemix.sources import Source, without_extension
from slidemix.status import InputStatus
from slidemix.text import is_formula, number, refuse_formula, spelling_key, tidy

_TCGA_PATIENT = re.compile(r"TCGA-\w\w-\w{4}(?=-)")


@dataclass(frozen=True)
class Entry:
    """A file with its row."""

    source: Source
    row: str
    patient: str
    site: str
    values: dict[str, str]  # of the columns that the settings name, under those names
    slide_mpp: float | None = None
    image: Path | None = None  # the slide or cell folder, once `source` is its feature file

    def status(self, reason: str = "") -> InputStatus:
        return InputStatus(
            self.source.id, "skipped" if reason else "used", reason, str(self.image or self.source.path), self.row
        )


@dataclass(frozen=True)
class Matched:
    entries: list[Entry]
    left_over: list[InputStatus]
    columns: dict[str, str | None]  # the chosen id, patient and site columns

    def __str__(self) -> str:
        patients = "each file is its own patient (name a column with --patient)"
        if self.columns["patient"]:
            patients = f"patients from {self.columns['patient']!r}"
        elif any(entry.patient != entry.source.id for entry in self.entries):
            patients = "patients from the TCGA barcodes"
        sites = f", sites from {self.columns['site']!r}" if self.columns["site"] else ""
        return f"Ids from column {self.columns['id']!r}, {patients}{sites}."


def read_cohort_table(table: TableLike, config: TableConfig, fold_columns: Sequence[str] = ()) -> Table:
    """The table, with a row per file if a second table maps files to patients."""
    clinical = read_table(table, config.label, config.sheet)
    if config.slide_table is None:
        return clinical
    usual = [config.patient] if config.patient else USUAL_PATIENT_COLUMNS
    slides = read_table(config.slide_table, usual)
    shared = [name for name in usual if clinical.find(name) and slides.find(name)]
    key, slide_key = clinical.first_of(shared), slides.first_of(shared)
    if key is None or slide_key is None:
        raise SlidemixError(
            f"{clinical.name} and {slides.name} share no patient column. Give it one name in both, and name it with "
            "--patient."
        )
    own = [c for c in slides.cells if not clinical.find(c) and c != slide_key]
    left = slides.cells[own].assign(**{key: slides.cells[slide_key], " slide row": slides.cells.index.astype(str)})
    right = clinical.cells.assign(**{" row": clinical.cells.index.astype(str)})
    left[key] = left[key].replace("", None)  # or empty cells would pair up
    joined = left.merge(right, on=key, how="outer").astype(object).fillna("")
    joined.index = [
        " + ".join(filter(None, [row, slide_row and f"{slides.name} {slide_row}"]))
        for row, slide_row in zip(joined.pop(" row"), joined.pop(" slide row"), strict=True)
    ]
    table = Table(clinical.name, joined, clinical.numeric | slides.numeric)
    # The column that joins the tables is the patient, whichever other usual names they hold.
    rivals = set(filter(None, map(table.find, usual))) - {
        key,
        *map(table.find, [*config.carried(), *fold_columns, config.id or ""]),
    }
    return replace(table, cells=joined.drop(columns=list(rivals)))


def match(table: Table, sources: list[Source], config: TableConfig, fold_columns: Sequence[str] = ()) -> Matched:
    carried = {name: table.column(name) for name in [*config.carried(), *fold_columns]}
    find = _finder(sources)
    id_column = table.column(config.id) if config.id else _id_column(table, sources, find, carried)
    patient_column = table.column(config.patient) if config.patient else table.first_of(USUAL_PATIENT_COLUMNS)
    site_column = table.column(config.site) if config.site else table.first_of(USUAL_SITE_COLUMNS)
    if not config.site and site_column in [carried[label] for label in config.label]:
        site_column = None
    mpp_column = table.first_of(MPP_COLUMNS)
    used = dict.fromkeys(filter(None, [id_column, patient_column, site_column, mpp_column, *carried.values()]))
    files = _files_of(table, id_column, sources, find)

    entries: dict[str, Entry] = {}
    left_over = []
    for row, cells, source in zip(table.cells.index, table.cells[list(used)].to_dict("records"), files, strict=True):
        where = f"{table.name}, row {row}"
        name, patient = cells[id_column], cells.get(patient_column, "")
        if source is None:
            shown = f"'{name or patient}" if is_formula(name or patient) else name or patient
            left_over.append(
                InputStatus(shown, "skipped", "no file has this id" if name else "the row has no id", row=str(row))
            )
            continue
        for column in filter(None, [patient_column, site_column, *carried.values()]):
            refuse_formula(cells[column], where)
        if not patient_column:
            barcode = _TCGA_PATIENT.match(source.id)
            patient = barcode[0] if barcode else source.id
        values = {name: cells[column] for name, column in carried.items()}
        entry = Entry(
            source, str(row), patient, cells.get(site_column, ""), values, _mpp(cells.get(mpp_column, ""), where)
        )
        if earlier := entries.get(source.id):
            _refuse_conflict(earlier, entry, table.name)
            left_over.append(entry.status(f"it repeats row {earlier.row}"))
        else:
            entries[source.id] = entry
    if not entries:
        raise _no_match(table, sources, f"column {id_column!r}")
    left_over += [
        InputStatus(s.id, "skipped", "no row has this id", str(s.path)) for s in sources if s.id not in entries
    ]
    left_over += [entry.status("the row has no patient") for entry in entries.values() if not entry.patient]
    # In the files' order, so that sorting the table changes nothing.
    ordered = [entries[s.id] for s in sources if s.id in entries and entries[s.id].patient]
    return Matched(ordered, left_over, {"id": id_column, "patient": patient_column, "site": site_column})


Finder = Callable[[str], Source | None]


def _finder(sources: list[Source]) -> Finder:
    """A cell names a file by its id, or with a folder or an extension, or in another letter case."""
    exact = {tidy(source.id): source for source in sources}
    folded = defaultdict(list)
    for name, source in exact.items():
        folded[name.casefold()].append(source)

    @cache
    def find(cell: str) -> Source | None:
        if cell in exact:
            return exact[cell]
        bare = without_extension(PureWindowsPath(cell).name if "/" in cell or "\\" in cell else cell)
        alike = folded.get(bare.casefold(), [])
        return exact.get(bare) or (alike[0] if len(alike) == 1 else None)

    return find


def _zero_padded(files: list[Source | None], cells: pd.Series, sources: list[Source]) -> Iterator[tuple[int, Source]]:
    """Rows with no file whose id is that of a file with no row, but for leading zeros."""
    taken = {file.id for file in files if file}
    spare = defaultdict(list)
    for source in sources:
        if source.id not in taken and source.id.isdecimal():
            spare[source.id.lstrip("0")].append(source)
    for position, (file, cell) in enumerate(zip(files, cells, strict=True)):
        if file is None and cell and len(alike := spare.get(cell.lstrip("0"), [])) == 1:
            yield position, alike[0]


def _files_of(table: Table, column: str, sources: list[Source], find: Finder) -> list[Source | None]:
    cells = table.cells[column]
    files = [find(cell) for cell in cells]
    for position, source in list(_zero_padded(files, cells, sources)):
        if column not in table.numeric:
            raise SlidemixError(
                f"{table.name}, row {cells.index[position]}: no file has the id {cells.iloc[position]!r}, and no "
                f"row has {source.id!r}. A spreadsheet may have dropped leading zeros: store the ids as text."
            )
        files[position] = source
    return files


def _id_column(table: Table, sources: list[Source], find: Finder, carried: dict[str, str]) -> str:
    named = {}
    for position, column in enumerate(table.cells):
        if column not in carried.values():
            cells = table.cells.iloc[:, position]
            files = [find(cell) for cell in cells]
            padded = dict(_zero_padded(files, cells, sources))
            named[column] = tuple((file or padded.get(i)) for i, file in enumerate(files))
    counts = {column: len({file.id for file in files if file}) for column, files in named.items()}
    most = max(counts.values(), default=0)
    if not most:
        raise _no_match(table, sources, "any column")
    # Where files are numbered, a column of row numbers can match as many as the real one, or more.
    rivals = [column for column in named if 2 * counts[column] > most]
    best = max(rivals, key=counts.__getitem__)
    if any(a and b and a != b for rival in rivals for a, b in zip(named[best], named[rival], strict=True)):
        raise SlidemixError(f"{table.name}: the columns {some(rivals)} all match the files. Name one with --id.")
    return table.column(best)


def _no_match(table: Table, sources: list[Source], where: str) -> SlidemixError:
    return SlidemixError(
        f"{table.name}: no value in {where} names a file. The files are {some((s.id for s in sources), 3)}; the "
        f"first row is {some(table.cells.iloc[0], 4)}. Add a column of file names, or give --slide-table."
    )


def _mpp(cell: str, where: str) -> float | None:
    mpp = number(cell)
    if cell and not (mpp and mpp > 0):
        raise SlidemixError(f"{where}: the pixel size {cell!r} is not a positive number of µm. Correct or clear it.")
    return mpp


def _refuse_conflict(first: Entry, second: Entry, table: str) -> None:
    values = [[entry.patient, *map(spelling_key, entry.values.values())] for entry in (first, second)]
    if values[0] != values[1]:
        raise SlidemixError(
            f"{table}: rows {first.row} and {second.row} both name {first.source.id!r} but differ. Remove the wrong "
            "one."
        )
