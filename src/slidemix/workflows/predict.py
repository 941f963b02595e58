from dataclasses import replace
from pathlib import Path
from typing import Any

from slidemix.cohort.tables import TableLike
from slidemix.evaluation.audit import subgroups
from slidemix.evaluation.summary import summarise
from slidemix.features.bags import bag_name
from slidemix.files import stamp, write_csv, write_json
from slidemix.hardware import Hardware
from slidemix.progress import say
from slidemix.reporting.report import write_report
from slidemix.runs.folder import claim
from slidemix.runs.panel import decide
from slidemix.runs.record import About
from slidemix.runs.results import Predictions, write_inputs
from slidemix.runs.run import Run
from slidemix.workflows._assembling import identities
from slidemix.workflows._new_cases import load_new_cases
from slidemix.workflows._settings import resolve_for_run


def predict(
    run: str | Path | Run, input: str | Path, *, out: str | Path, table: TableLike | None = None, **options: Any
) -> Predictions:
    """Diagnose new slides, cells or features with the mean of all a run's models.

    `table` joins a patient's files and, if it has labels, scores the predictions. Patients whom the
    run was trained on are predicted but never scored.
    """
    run = run if isinstance(run, Run) else Run.load(run)
    settings = resolve_for_run(options, run.record.settings)
    with claim(out, "prediction", overwrite=settings.overwrite) as folder:
        new = load_new_cases(run, input, table, settings, folder.path / "features")
        cases = [case.model_dump() for case in new.cases]
        folder.begin(stamp(run.record.stamp, list(map(bag_name, new.bags)), cases, settings.distinct_ids))
        targets = run.tasks.encode([case.cells for case in new.cases])
        labelled = any(case.cells.get(task.label) for case in new.cases for task in run.tasks)
        decided = decide(run.tasks, run.answers(new.bags, Hardware.choose(settings)), targets if labelled else None)

        seen = run.seen().among(new.cases, new.parts, by_id=not settings.distinct_ids)
        if seen:
            say(
                f"{len(seen)} cases have the id or the content of a training patient. They are marked in_training and "
                "left out of all figures. If the ids match by chance, use --distinct-ids."
            )
        predictions = identities(new.cases).join(decided)
        predictions["in_training"] = predictions["id"].isin([case.id for case in seen])
        write_csv(folder.path / "predictions.csv", predictions.drop(columns=["patient", "group", "site"]))

        unseen, levels = (
            predictions[~predictions["in_training"]].assign(repeat=0),
            subgroups(new.cases, settings.covariates),
        )
        views = [(task, run.tasks.view(task, unseen)) for task in run.tasks] if labelled else []
        if scored := {task.label: summarise(task, own, None, levels) for task, own in views if len(own)}:
            write_json(
                folder.path / "metrics.json", {"targets": scored, "unfamiliar": float(unseen["unfamiliar"].mean())}
            )
        notes = {
            f: "not scored: it has no known label"
            for c in new.cases
            for f in c.files
            if labelled and not any(c.cells.get(t.label) for t in run.tasks)
        }
        notes |= {file: "not scored: the run was trained on this patient" for case in seen for file in case.files}
        write_inputs(
            folder.path, [replace(f, reason=notes.get(f.id, f.reason)) if f.status == "used" else f for f in new.fates]
        )
        write_json(folder.path / "model.json", run.record.model_dump(mode="json", include=set(About.model_fields)))
        write_report(folder.path)
        return Predictions(folder.path, run.tasks)
