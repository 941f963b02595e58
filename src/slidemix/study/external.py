"""The rows of the patients whom --external sets apart, read as the finished run will read them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from slidemix.cohort.cases import make_cases
from slidemix.cohort.clinical import ClinicalColumn
from slidemix.cohort.matching import Matched
from slidemix.cohort.selection import EXTERNAL
from slidemix.core.errors import SlidemixError
from slidemix.io.discovery import FoundInputs
from slidemix.io.tables.table import Table, is_named
from slidemix.progress import say
from slidemix.study.config import StudyConfig
from slidemix.study.new_labels import AsTrained, match_as_trained
from slidemix.study.sources import SourcePlan, plan_source
from slidemix.tasks.targets import Tasks


@contextmanager
def in_the_external_cohort(remedy: str = "") -> Iterator[None]:
    """Say of any refusal in the block that it concerns the external cohort."""
    try:
        yield
    except SlidemixError as error:
        raise SlidemixError(f"In the cohort of --external: {error} {remedy}".strip()) from error


def external_part(found: FoundInputs, rows: Table, matched: Matched) -> tuple[FoundInputs, Table]:
    """Return the external patients' files and rows."""
    ids = {status.id for status in matched.left_over if status.file and status.reason.startswith(EXTERNAL)}
    inputs = [input for input in found.inputs if input.id in ids]
    return replace(found, inputs=inputs, passed_over=[]), replace(rows, cells=rows.cells.iloc[matched.external_rows])


def match_external(
    found: FoundInputs,
    rows: Table,
    tasks: Tasks,
    columns: dict[str, str | None],
    clinical: Sequence[ClinicalColumn],
    config: StudyConfig,
    out: Path | None,
) -> tuple[Matched, list[SourcePlan], StudyConfig]:
    """Return the external files with their rows, their further sources, and the settings to predict them with."""
    names = [column.name for column in clinical]
    read = [*names, *config.table.covariates, *config.table.label]
    as_written = [name for name in config.table.as_written if is_named(name, read)]
    table = config.table.replace(where=[], id=columns["id"], as_written=as_written)
    inputs = config.inputs if names or table.covariates else config.inputs.replace(clinical_table=[])
    config = config.replace(table=table, inputs=inputs)
    say("Reading the rows of the external cohort.")
    matched = match_as_trained(AsTrained(tasks, columns, config.flat(), clinical), rows, found.inputs, config)
    make_cases(matched.entries, table)  # refuses a patient whose rows disagree
    sources = []
    for name, path in inputs.sources().items():
        with suppress(SlidemixError):  # another hospital may not have this stain at all
            sources.append(plan_source(name, path, matched.entries, rows, matched.columns["patient"], out))
    given = [f"{source.name}={inputs.sources()[source.name]}" for source in sources]
    return matched, sources, config.replace(inputs=inputs.replace(source=given))
