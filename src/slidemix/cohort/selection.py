"""Which of a table's rows --where leaves out, and which patients --external sets apart."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from scipy.cluster.hierarchy import DisjointSet

from slidemix.cohort import tcga
from slidemix.cohort.conditions import Condition, value_key
from slidemix.cohort.measurements import bare, holds_numbers, sure_codes
from slidemix.core.errors import SlidemixError, some, unknown
from slidemix.core.text import how_many
from slidemix.io.tables.missing import reads_as_missing
from slidemix.io.tables.table import Table, heading_key, is_named
from slidemix.progress import say

# How the reasons in inputs.csv begin. Each goes on with its condition.
NOT_MET, NO_VALUE = "it does not meet --where ", "it has no value for --where "
EXTERNAL, COPY_OF_EXTERNAL = "it is in the cohort of --external ", "it shares content with a patient of --external "


def is_unchosen(reason: str) -> bool:
    """Tell whether a reason in inputs.csv is one of --where."""
    return reason.startswith((NOT_MET, NO_VALUE))


@dataclass(frozen=True)
class Row:
    """Whom a row of the table is about."""

    number: str
    files: Sequence[str]
    patient: str
    site: str


@dataclass(frozen=True)
class Selection:
    """What a command adds to --where when it chooses a table's rows."""

    external: str | None = None
    further: Sequence[Table] = ()  # of patients, whose columns a condition may name too
    # Given one of those, a column, the patients and the main table's patient column, each patient's cells.
    cells_by_patient: Callable[[Table, str, Sequence[str], str | None], dict[str, list[str]]] | None = None
    is_growing: bool = False  # whether more rows may come, so that a value or everybody may be absent for now


WHERE_ALONE = Selection()


def columns_named(conditions: Sequence[str], tables: Sequence[Table]) -> list[str]:
    """Return the columns that the conditions are about."""
    return [_parsed(text, tables).column for text in conditions]


def _parsed(text: str, tables: Sequence[Table]) -> Condition:
    try:
        return Condition.parse(text, lambda name: any(table.find(name) for table in tables))
    except SlidemixError as error:
        raise SlidemixError(f"{text!r} is not a condition. {error}") from error


@dataclass(frozen=True)
class Chooser:
    """A table's rows, to which conditions are put."""

    table: Table
    rows: Sequence[Row]
    columns: dict[str, str | None]  # by role
    as_written: Collection[str]
    selection: Selection

    def reasons(self, where: Sequence[str]) -> list[str]:
        """Return why each row is left out, or nothing if it stays. Of several conditions, the first one counts."""
        answers = {text: self._answers("--where", text) for text in where}
        reasons = []
        for position in range(len(self.rows)):
            of_row = {text: each[position] for text, each in answers.items()}
            failed = [(NOT_MET if a is False else NO_VALUE) + text for text, a in of_row.items() if not a]
            if not failed:  # an unclear cell matters only in a row that nothing else leaves out
                _refuse_unclear(of_row.values())
            reasons.append(failed[0] if failed else "")
        if not (self.selection.is_growing or self._patients(reasons, is_kept=True)) and any(reasons):
            counts = Counter(reason for reason, row in zip(reasons, self.rows, strict=True) if row.files)
            listing = "; ".join(f"{count} because {reason}" for reason, count in counts.items())
            raise SlidemixError(f"No row that has a file is left: {listing}. Loosen or leave out a condition.")
        if partly := sorted(self._patients(reasons, is_kept=True) & self._patients(reasons, is_kept=False)):
            say(f"Only some rows of {some(partly, 3)} meet --where. Only those rows and their files are used.")
        return self._with_external(reasons, self.selection.external) if self.selection.external else reasons

    def _patients(self, reasons: Sequence[str], *, is_kept: bool) -> set[str]:
        return {row.patient for row, why in zip(self.rows, reasons, strict=True) if row.files and is_kept != bool(why)}

    def _with_external(self, reasons: list[str], text: str) -> list[str]:
        """Return the reasons with those of the external patients, who go whole if any of their rows is external."""
        answers = {i: answer for i, answer in enumerate(self._answers("--external", text)) if not reasons[i]}
        _refuse_unclear(answers.values())
        linked = DisjointSet(answers)
        for position in answers:
            row = self.rows[position]
            names = [("patient", row.patient.casefold()), *(("file", name) for name in row.files)]
            for name in [*names, *(("barcode", tcga.patient_of(name)) for name in row.files)]:
                if name[1]:
                    linked.add(name)
                    linked.merge(position, name)
        external = {linked[position] for position, answer in answers.items() if answer}
        reasons = [why or (EXTERNAL + text) * (linked[i] in external) for i, why in enumerate(reasons)]
        with_files = [position for position in answers if self.rows[position].files]
        if (count := sum(bool(reasons[position]) for position in with_files)) in (0, len(with_files)):
            whom = "every patient, so nobody is left to train on" if count else "no patient who has a file"
            others = " that meet --where" if len(answers) < len(reasons) else ""
            raise SlidemixError(f"Of the rows{others}, --external {text} takes {whom}. Change the condition.")
        if unknowns := {self.rows[i].patient for i in with_files if answers[i] is None and not reasons[i]}:
            say(f"Patients with no value for {text} are not external: {some(sorted(unknowns), 3)}.")
        return reasons

    def _answers(self, flag: str, text: str) -> list[bool | SlidemixError | None]:
        """Return for each row whether it meets the condition, or None if it has no value, or why that is unclear."""
        condition = _parsed(text, [self.table, *self.selection.further])
        try:
            cells = self._cells(condition.column)
            if error := condition.absent({cell for of_row in cells for cell in of_row}):
                if not self.selection.is_growing:
                    raise error
                say(f"{flag} {text}: {error}")
            gaps = self._gaps(condition, cells)
            cells = [[cell for cell in of_row if cell not in gaps] for of_row in cells]
            numbered = [(row.number, cell) for row, of_row in zip(self.rows, cells, strict=True) for cell in of_row]
            test = cache(condition.test(numbered, as_written=is_named(condition.column, self.as_written)))
        except SlidemixError as error:
            raise SlidemixError(f"{flag} {text}: {error}") from error

        def answer(row: Row, of_row: list[str]) -> bool | SlidemixError | None:
            answers = set(map(test, of_row))
            if len(answers) < 2 and None not in answers:
                return answers.pop() if answers else None
            return SlidemixError(
                f"{flag} {text}: row {row.number} has {' and '.join(map(repr, dict.fromkeys(of_row)))} for "
                f"{condition.column}, which does not say whether it meets this. Correct or clear it."
            )

        return list(map(answer, self.rows, cells))

    def _is_site(self, name: str) -> bool:
        if column := self.table.find(name):
            return column == self.columns["site"]
        is_elsewhere = any(table.find(name) for table in self.selection.further)
        return heading_key(name) == "site" and not is_elsewhere and any(row.site for row in self.rows)

    def _cells(self, name: str) -> list[list[str]]:
        """Return each row's cells in that column, of which the further tables may hold more."""
        if self._is_site(name):  # which may come from the barcodes
            cells = [[row.site] for row in self.rows]
        elif self.table.find(name):
            cells = [[cell] for cell in self.table.cells[self.table.column(name)]]
        elif any(table.find(name) for table in self.selection.further):
            cells = [[] for _ in self.rows]
        else:
            tables = [self.table, *self.selection.further]
            raise unknown("column", name, [heading for table in tables for heading in table.cells])
        for table in (table for table in self.selection.further if table.find(name)):
            assert self.selection.cells_by_patient
            patients = [row.patient for row in self.rows if row.patient]
            joined = self.selection.cells_by_patient(table, name, patients, self.columns["patient"])
            cells = [of_row + joined.get(row.patient, []) for row, of_row in zip(self.rows, cells, strict=True)]
        return cells

    def _gaps(self, condition: Condition, cells: Sequence[Sequence[str]]) -> set[str]:
        """Return the cells that stand for no value. A code that the condition lists is asked for by name."""
        texts = [text for _, text in {(r.patient, c) for r, of in zip(self.rows, cells, strict=True) for c in of}]
        listed = set(map(value_key, condition.listed(set(texts))))
        texts = [text for text in texts if value_key(text) not in listed]
        if self._is_site(condition.column) and self.table.find(condition.column) == self.columns["site"]:
            return {""}  # its gaps are cleared already, and TX or 99 may be a site
        gaps = {"", *filter(reads_as_missing, set(texts))}
        if condition.is_order or holds_numbers(texts):
            gaps |= {text for text in texts if not bare(text)}
            # After =, a code such as 999 fails like any other number that is not listed.
            if condition.sign != "=" and not is_named(condition.column, self.as_written):
                gaps |= sure_codes(condition.column, texts)
        return gaps


def _refuse_unclear(answers: Collection[object]) -> None:
    for answer in answers:
        if isinstance(answer, SlidemixError):
            raise answer


def summary_of(reasons: Sequence[str]) -> Iterator[str]:
    """Yield a sentence on what each condition did, given the inputs' reasons."""
    for reason, count in Counter(reasons).items():
        if reason.startswith(NOT_MET):
            yield f"{how_many(count, 'input', 'is', 'are')} left out for not meeting {reason.removeprefix(NOT_MET)}."
        elif reason.startswith(NO_VALUE):
            yield f"{how_many(count, 'input', 'is', 'are')} left out with no value for {reason.removeprefix(NO_VALUE)}."
        elif reason.startswith(EXTERNAL):
            yield f"The external cohort, {reason.removeprefix(EXTERNAL)}, has {how_many(count, 'input')}."
