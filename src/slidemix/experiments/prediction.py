"""Diagnosing new cases with a saved run, and scoring those that have labels."""

from dataclasses import replace

import pandas as pd

from slidemix.evaluation.covariates import subgroups
from slidemix.evaluation.ensemble import decide
from slidemix.evaluation.shift import SHIFT, cohort_shift
from slidemix.evaluation.summary import summarise
from slidemix.execution.hardware import Hardware
from slidemix.experiments.assembly import IDENTITY, identities
from slidemix.experiments.new_cases import NewCohort
from slidemix.experiments.new_sources import lacking
from slidemix.experiments.robustness import check_robustness, write_robustness
from slidemix.features.bags import bag_name
from slidemix.files import fingerprint, write_csv, write_json
from slidemix.output import Folder
from slidemix.progress import say
from slidemix.runs.predicted import PredictedCases
from slidemix.runs.record import About
from slidemix.runs.run import SavedRun
from slidemix.settings import Settings
from slidemix.status import write_inputs


def write_predictions(run: SavedRun, new: NewCohort, settings: Settings, folder: Folder) -> None:
    check_robustness(new, settings)
    distinct_ids, cases = settings.identity.distinct_ids, [case.model_dump() for case in new.cases]
    asked = [(own.risk_groups, own.horizons) for own in run.record.calibrations[0]]
    folder.begin(fingerprint(run.record.fingerprint, list(map(bag_name, new.bags)), cases, distinct_ids, asked))
    labelled = {case.id for case in new.cases if any(case.values.get(task.label) for task in run.tasks)}
    targets = run.tasks.encode([case.values for case in new.cases]) if labelled else None
    by_fold, means = run.predict_folds(new.bags, Hardware.choose(settings.machine))
    decided = decide(run.tasks, by_fold, targets)

    seen = [new.cases[row] for row in run.seen().rows_among(new.cases, new.files, by_id=not distinct_ids)]
    if seen:
        say(
            f"{len(seen)} cases have the id or the content of a training patient. They are marked in_training and "
            "left out of all figures. If the ids match by chance, use --distinct-ids."
        )
    predictions = identities(new.cases).join(decided).assign(**lacking(new.cases))
    predictions["in_training"] = predictions["id"].isin([case.id for case in seen])

    unseen = predictions[~predictions["in_training"]].assign(repeat=0)
    by_patient = pd.DataFrame(means[unseen.index]).groupby(unseen["group"].to_numpy()).mean().to_numpy()
    if shift := cohort_shift(run.detectors, by_patient, run.record.training_patients):
        write_json(folder.work / SHIFT, shift.model_dump())
        if shift.shifted:
            say(str(shift))
    named = settings.study.table.covariates or run.record.settings["covariates"]
    covariates = subgroups(new.cases, [name for name in named if name in new.cases[0].values])
    views = [(task, run.tasks.view(task, unseen)) for task in run.tasks] if labelled else []
    if scored := {task.label: summarise(task, own, None, covariates) for task, own in views if len(own)}:
        write_json(folder.work / "metrics.json", {"targets": scored, "unfamiliar": float(unseen["unfamiliar"].mean())})
    unlabelled = [case for case in new.cases if labelled and case.id not in labelled]
    notes = {file: "not scored: it has no known label" for case in unlabelled for file in case.files}
    notes |= {file: "not scored: the run was trained on this patient" for case in seen for file in case.files}
    statuses = [replace(s, reason=notes.get(s.id, s.reason)) if s.status == "used" else s for s in new.statuses]
    write_inputs(folder.work, statuses)
    write_json(folder.work / "model.json", run.record.model_dump(mode="json", include=set(About.model_fields)))
    write_csv(folder.work / "predictions.csv", predictions.drop(columns=IDENTITY[1:]))
    predicted = PredictedCases(
        run=run.path, cases=new.cases, files=new.files, pictures=new.pictures, covariates=list(covariates)
    )
    predicted.save(folder.work, folder.path)
    folder.commit()
    if settings.altering.robustness:
        write_robustness(run, new, settings, folder)
