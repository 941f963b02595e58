from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from slidemix.cohort.tables import TableLike
from slidemix.errors import SlidemixError, some
from slidemix.fates import Fate
from slidemix.progress import say
from slidemix.reporting.report import write_report
from slidemix.runs.folder import claim
from slidemix.runs.results import Results, write_inputs
from slidemix.runs.run import Run
from slidemix.workflows._explaining import Subject, cohort_subjects, explain_all
from slidemix.workflows._new_cases import NewCohort, load_new_cases
from slidemix.workflows._settings import resolve_for_run


def explain(
    run: str | Path | Run,
    input: str | Path | None = None,
    *,
    out: str | Path | None = None,
    table: TableLike | None = None,
    **options: Any,
) -> Results:
    """Write `out/explanations/<id>` for each case of `input`, or of the run's own cohort.

    A cohort case is explained by the models that did not train on it. `out` defaults to the run.
    """
    run = run if isinstance(run, Run) else Run.load(run)
    settings = resolve_for_run(options, run.record.settings)
    in_run = out is None or Path(out).resolve() == run.path.resolve()
    with claim(
        run.path if in_run else out or "", "run" if in_run else "explanation", overwrite=settings.overwrite
    ) as folder:
        subjects, fates = (
            cohort_subjects(run),
            [Fate(name, "used", "", str(p.path)) for name, p in run.record.parts.items()],
        )
        if input is not None:
            new = load_new_cases(run, input, table, settings, folder.path / ("new-features" if in_run else "features"))
            subjects, fates = list({subject.id: subject for subject in _subjects(run, new)}.values()), new.fates
        own = {case.id: row for row, case in enumerate(run.record.cases)}
        if in_run and (namesakes := [s.id for s in subjects if own.get(s.id, s.row) != s.row]):
            raise SlidemixError(f"The run has other cases named {some(namesakes)}. Explain these into a new --out.")
        if not in_run:
            folder.begin(run.record.stamp)
        refused = {part.id for subject in explain_all(run, subjects, folder.path, settings) for part in subject.bag}
        if refused:
            say(f"{len(refused)} files are not explained: every model trained on them.")
        fates = [
            replace(f, status="skipped", reason="every model trained on it") if f.id in refused else f for f in fates
        ]
        results = Results(folder.path / "explanations" if in_run else folder.path)
        write_inputs(results.path, fates)
        if in_run:
            write_report(run.path)
        return results


def _subjects(run: Run, new: NewCohort) -> Iterator[Subject]:
    """A file that the cohort holds stands for its whole case there, under whatever name it comes now."""
    homes = {d: (row, part.id) for row in range(len(run.record.cases)) for part in run.bag(row) for d in part.digests}
    known = {part.id: (homes[d], part) for part in new.parts.values() for d in part.digests if d in homes}
    moved = {name: part.path for (_, name), part in known.values()}
    pictures = {name: new.pictures[part.id] for (_, name), part in known.values() if part.id in new.pictures}
    for case, bag in zip(new.cases, new.bags, strict=True):
        rows = [known[part.id][0][0] for part in bag if part.id in known]
        if len(rows) < len(bag):
            yield Subject(case.id, bag, rows[0] if rows else None, new.pictures)
            continue
        for row in rows:
            own = [
                p if p.path.exists() else p.model_copy(update={"path": moved.get(p.id, p.path)}) for p in run.bag(row)
            ]
            yield Subject(run.record.cases[row].id, own, row, pictures)
