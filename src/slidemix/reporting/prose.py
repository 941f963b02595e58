"""What the report says in words: what was trained, what to beware of, and a methods paragraph."""

from collections.abc import Iterator
from typing import Any

from slidemix.evaluation.audit import CONTROL, PROBE
from slidemix.evaluation.bootstrap import RESAMPLES
from slidemix.evaluation.ood import FALSE_ALARMS
from slidemix.learners.catalogue import learner_class
from slidemix.reporting.style import METRIC_NAMES, with_interval
from slidemix.runs.record import About, Record
from slidemix.tasks.classification import Classification
from slidemix.tasks.targets import Tasks
from slidemix.tasks.task import Task


def model_name(about: About) -> str:
    name = learner_class(about.settings["model"]).title(about.settings)
    tuned = isinstance(about, Record) and about.spec.tuning
    return f"CLS-tuned {name}" if tuned else name


def protocol(record: Record) -> str:
    settings, count = record.settings, len({fold.name for fold in record.folds})
    if settings["split_column"]:
        parts = len({member.reported_as for member in record.folds[0].members})
        how = f"a fixed test set (column “{settings['split_column']}”), with {parts} folds inside the training set"
    elif settings["splits"]:
        how = f"{count} given splits"
    elif settings["fold_column"]:
        how = f"{count} folds given by column “{settings['fold_column']}”"
    elif settings["hold_out_sites"]:
        how = f"{count} folds that each hold out whole sites"
    else:
        how = f"{count} folds stratified by label" + (" and site" if record.columns["site"] else "")
    return how + (f", repeated {settings['repeats']} times" if settings["repeats"] > 1 else "")


def target_sentence(task: Task, counts: dict[str, int]) -> str:
    if not isinstance(task, Classification):
        return f"“{task.label}”, as {'a measurement' if task.headline == 'r2' else 'a time to an event'}"
    classes = ", ".join(f"{name} ({counts.get(name, 0)})" for name in task.classes)
    return f"“{task.label}”: {classes}" + (f". The positive class is {task.classes[1]}" if task.outputs == 2 else "")


def cautions(task: Task, summary: dict[str, Any]) -> Iterator[str]:
    own, metric = summary["pooled"][task.headline], METRIC_NAMES[task.headline]
    if own["value"] is None:
        yield f"{metric} is undefined: the scored cases do not differ in “{task.label}”."
    elif own["low"] <= task.chance:
        yield f"The model is not measurably better than chance at “{task.label}”."
    elif own["low"] == 1:
        yield (
            f"Every patient was ranked rightly, so resampling gives {metric} no interval. With {summary['patients']} "
            "patients the true figure may well be lower."
        )
    for name, other in summary.get("audit", {}).items():
        if other["is_shortcut"]:
            yield (
                f"Shortcut: {name} predicts “{task.label}” about as well as the model, or better ({metric} "
                f"{with_interval(other[task.headline])}). The model may have learned that instead of the disease."
            )


def comparisons(task: Task, summary: dict[str, Any]) -> Iterator[str]:
    for name, said in ((CONTROL, "the same base with only a new head"), (PROBE, "a linear model on the mean feature")):
        lead = summary.get("audit", {}).get(name, {}).get("model_lead")
        if lead and lead["value"] is not None:
            verdict = (
                "better than"
                if lead["low"] > 0
                else "worse than"
                if lead["high"] < 0
                else "not measurably different from"
            )
            yield (
                f"It is {verdict} {said}: the difference in {METRIC_NAMES[task.headline]} is "
                f"{with_interval(lead, signed=True)}."
            )


def run_cautions(about: About, unfamiliar: float) -> Iterator[str]:
    if unfamiliar > 4 * FALSE_ALARMS:
        yield (
            f"{unfamiliar:.0%} of the cases are unlike the training cohort; about {FALSE_ALARMS:.0%} would be usual. "
            "Their predictions may not hold."
        )
    if not isinstance(about, Record):
        return
    if not about.columns["patient"] and all([case.patient] == case.files for case in about.cases):
        yield (
            "The table has no patient column, so each file counts as its own patient. If some share a patient, these "
            "figures are too high."
        )
    for i, task in enumerate(about.tasks):
        if isinstance(task, Classification) and not all(own[i].plausible_from for own in about.calibrations):
            fewest = min(own[i].calibration_patients for own in about.calibrations)
            yield (
                f"{fewest} validation patients are too few to promise {about.settings['coverage']:.0%} coverage, "
                f"so there every class of “{task.label}” is listed as plausible."
            )


def methods(about: About) -> str:
    s, features = about.settings, about.features
    said = []
    if features.mpp:
        said.append(
            f"Tissue was cut into tiles of {features.tile_px} px at {features.mpp:g} µm/px, with "
            f"{features.overlap:.0%} overlap."
        )
    if features.max_tiles:
        unit = "cells of each folder" if features.kind == "cells" else "tiles of each slide"
        said.append(f"An evenly spread sample of at most {features.max_tiles:,} {unit} was used.")
    if features.icc_profile == "applied" and features.has_profile:
        said.append("Colours were converted to sRGB by the embedded ICC profiles.")
    if features.stain:
        said.append(f"The stain of each slide or smear was normalised by {features.stain.capitalize()}'s method.")
    if features.encoder:
        instance = {"cells": "cell image", "slides": "tile", None: "instance"}[features.kind]
        said.append(f"Each {instance} was embedded into {features.width} features with {features.encoder}.")
    else:
        said.append(
            f"The files held {features.width} features per instance and recorded no encoder, so they were matched by "
            "width alone."
        )
    said.append(f"One bag per {s['unit']} went to a {model_name(about)}.")
    said.append(learner_class(s["model"]).methods(s, Tasks(about.tasks)))
    if isinstance(about, Record):
        said.append(
            f"Evaluation used {protocol(about)}; no patient was on two sides of a split. Each test prediction is the "
            "mean of "
            f"{len(about.folds[0].members)} model(s). The stopping epoch, feature scaling, calibration and thresholds "
            "came from "
            "training patients only."
        )
    else:
        said.append(
            f"Each prediction is the mean of {about.models} models, trained on {about.training_patients} patients."
        )
    versions = ", ".join(f"{name} {version}" for name, version in about.versions.items())
    return " ".join(
        [
            *said,
            f"Intervals are 95% percentile intervals from {RESAMPLES:,} resamples of the patients. Seed {s['seed']}. "
            f"Software: {versions}.",
        ]
    )
