"""From new slides, cells or features to bags that a saved run can read."""

from dataclasses import dataclass, replace
from pathlib import Path

from slidemix.cohort.labels import reads_as_missing
from slidemix.cohort.matching import Entry, match, read_cohort_table
from slidemix.cohort.tables import Table, TableLike
from slidemix.errors import SlidemixError, some
from slidemix.fates import Fate
from slidemix.features.inspection import common_description
from slidemix.progress import say
from slidemix.runs.run import Run
from slidemix.slides.tiling import Tiling
from slidemix.sources import Found, Source
from slidemix.tasks.classification import Classification
from slidemix.tasks.survival import Survival
from slidemix.text import spelling_key
from slidemix.workflows._embedding import embed_all
from slidemix.workflows._labelling import with_clean_labels
from slidemix.workflows._settings import Settings
from slidemix.workflows._study import Cohort, find_inputs, inspect_all, join_cases


@dataclass(frozen=True)
class NewCohort(Cohort):
    pictures: dict[str, Path]  # slides or cell folders, by file id


def load_new_cases(
    run: Run, input: str | Path, table: TableLike | None, settings: Settings, features: Path
) -> NewCohort:
    """Images are embedded into `features`. A file that cannot be used fails alone."""
    wanted = settings.label or [task.label for task in run.tasks]
    rows = None if table is None else read_cohort_table(table, settings.model_copy(update={"label": wanted}))
    for role in ("patient", "site"):  # a column that had to be named for training need not be named again
        if rows and not getattr(settings, role) and rows.find(column := run.record.columns[role] or ""):
            settings = settings.model_copy(update={role: column})
    found = find_inputs(input, rows, settings.kind, features.parent)
    entries, fates = ([], []) if rows is None else _from_table(run, rows, found, settings)
    listed = {entry.source.id for entry in entries}
    patients = {entry.patient for entry in entries}
    blank = dict.fromkeys(entries[0].cells if entries else (), "")
    for source in found.sources:
        if source.id not in listed:
            if source.id in patients:
                raise SlidemixError(f"{source.path} has no row, but a patient has its name. Give it a row.")
            entries.append(Entry(source, "", source.id, "", blank))

    sources = {source.id: source for source in found.sources}
    if found.kind != "features":
        sources, failures = _embed(run, found, entries, settings, features)
        fates += failures
    files, bad = inspect_all(sources.values())
    failed = [Fate(name, "failed", cause, str(sources[name].path)) for name, cause in bad.items()]
    for fate in failed:
        say(f"Failed: {fate.file}: {fate.reason}.")
    if not files:
        raise SlidemixError(f"No input can be used. {failed[0].file}: {failed[0].reason}.")
    description = common_description(list(files.values()))
    if conflicts := "; ".join(description.conflicts(run.record.features)):
        raise SlidemixError(
            f"These features were not made like the run's ({conflicts}). It needs {run.record.features}."
        )
    if not (description.encoder and run.record.features.encoder):
        say("No encoder is recorded for these features or for the run's, so they are matched by width alone.")
    cohort = join_cases([entry for entry in entries if entry.source.id in files], files, settings)
    pictures = {} if found.kind == "features" else {source.id: source.path for source in found.sources}
    return NewCohort(cohort.cases, cohort.parts, cohort.fates + failed + fates + found.passed_over, pictures)


def _from_table(run: Run, rows: Table, found: Found, settings: Settings) -> tuple[list[Entry], list[Fate]]:
    """Entries with their labels under the run's own column names, and the rows that have no file."""
    if settings.label and len(settings.label) != len(run.record.tasks):
        raise SlidemixError(f"Give one --label for each of the run's: {some(task.label for task in run.tasks)}.")
    theirs = dict(zip((task.label for task in run.tasks), settings.label, strict=False))
    theirs = theirs or {task.label: task.label for task in run.tasks if rows.find(task.label)}
    if not theirs:
        say(f"{rows.name} has no column {run.record.tasks[0].label!r}, so nothing is scored. Name one with --label.")
    for task in run.tasks:
        if isinstance(task, Survival) and task.label in theirs:
            theirs[task.event] = settings.event or task.event
    theirs |= {name: name for name in settings.covariates}
    matched = match(rows, found.sources, settings.model_copy(update={"label": list(theirs.values()), "event": None}))
    say(str(matched))
    entries = [replace(e, cells={ours: e.cells[name] for ours, name in theirs.items()}) for e in matched.entries]
    for task in run.tasks:
        if isinstance(task, Classification):
            known = {"", *map(spelling_key, task.classes)}
            values = set(settings.classes) or {entry.cells.get(task.label, "") for entry in entries}
            if others := sorted(v for v in values if spelling_key(v) not in known and not reads_as_missing(v)):
                raise SlidemixError(
                    f"There are labels that the run does not know: {some(map(repr, others))}. Spell them as the "
                    f"run does, or score only its classes with --classes {','.join(task.classes)}."
                )
            for entry in entries if settings.classes and task.label in theirs else ():
                if spelling_key(entry.cells[task.label]) not in map(spelling_key, settings.classes):
                    entry.cells[task.label] = ""
    listed = {entry.source.id for entry in entries}
    rows_left = [fate for fate in matched.left_over if not fate.file or fate.id in listed]
    return with_clean_labels(entries, run.tasks), rows_left


def _embed(
    run: Run, found: Found, entries: list[Entry], settings: Settings, out: Path
) -> tuple[dict[str, Source], list[Fate]]:
    trained = run.record.features
    if not (trained.is_ours and trained.kind):
        raise SlidemixError(
            f"The run was trained on another tool's features ({trained}), so it cannot embed images. "
            "Extract features with that tool, in the same way, and give those."
        )
    if found.kind != trained.kind:
        raise SlidemixError(
            f"The run was trained on {trained.kind}, and the input looks like {found.kind}. "
            f"If it is {trained.kind}, say so with --kind {trained.kind}."
        )
    weights = settings.weights or (Path(run.record.encoder_weights) if run.record.encoder_weights else None)
    as_trained = trained.model_dump(include={"encoder", *Tiling.model_fields}, exclude_none=True)
    as_trained |= {"weights": weights, "revision": run.record.encoder_revision}
    embedded = embed_all(
        found.sources,
        trained.kind,
        out,
        settings.model_copy(update=as_trained),
        {entry.source.id: entry.slide_mpp for entry in entries},
        must_match=trained,
        in_use=(out.parent / "predictions.csv").exists(),
        elsewhere={name: part.path for name, part in run.record.parts.items()},
    )
    return embedded.features, embedded.failures
