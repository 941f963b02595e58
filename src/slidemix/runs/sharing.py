"""What of a run may leave its hospital. Only what is named here is copied, so nothing added later can leak."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_origin

import numpy as np
from safetensors.torch import save

from slidemix.cohort.conditions import Condition
from slidemix.cohort.folds import Fold, Member
from slidemix.core.config import Config
from slidemix.core.errors import SlidemixError
from slidemix.evaluation.ood import OodDetector
from slidemix.io.tables.table import heading_key
from slidemix.learners.closed_form.joint import JointModel
from slidemix.learners.job import WEIGHTS, read_record
from slidemix.learners.learner import Learner
from slidemix.learners.spec import JOINT, MAIN
from slidemix.learners.stack import Stack
from slidemix.runs import package
from slidemix.runs.record import FORMAT_VERSION, Record
from slidemix.runs.run import SavedRun, classifier_path, member_path, ood_path
from slidemix.runs.seen import TrainingProvenance

SHARED_FIELDS = (
    *("fingerprint", "versions", "features", "tasks", "models", "training_patients", "columns", "encoder_revision"),
    *("exclusion", "ignores_gaps", "instance_types", "missed_types", "source_sizes"),
)
# Besides numbers, switches and fixed words. These name columns, classes and models, and never a patient or a file.
SHARED_TEXT_SETTINGS = (
    *(
        "label",
        "event",
        "event_value",
        "classes",
        "positive",
        "task",
        "covariates",
        "clinical",
        "source",
        "fold_column",
    ),
    *("split_column", "id", "patient", "site", "horizon", "region_class", "exclude_class"),
    *("model", "peaks", "patience", "recipe", "encoder", "revision", "kind", "icc_profile"),
)
# A site or a fold can be one patient, so their figures stay behind.
SHARED_METRICS = ("headline", "cases", "patients", "pooled", "mean_over_folds", "folds_differ")
CHECKED = "checked"  # in a packaged model's record: whether its patients were found to be hidden


def shared_record(record: Record, settings: type[Config]) -> Record:
    """Return the record as a package holds it. Of all the `settings`, one that is withheld reads as not given."""
    fields = settings.flat_fields()
    if record.exclusion and (personal := record.exclusion.clusters.personal):
        raise SlidemixError(
            f"A package would hold this run's atlas, in which cluster {personal[0] + 1} is close to one patient's own "
            "features. Run `explore` without that patient or with fewer --clusters, and train again."
        )

    site = heading_key(record.columns.get("site") or "")
    if named := [column.name for column in record.spec.clinical if heading_key(column.name) == site]:
        raise SlidemixError(
            f"This run's models read the site from the column {named[0]!r}, so a package would tell which sites took "
            "part, and how their patients fared. Train again without that column in --clinical."
        )
    clinical = [column.anonymous() for column in record.spec.clinical]

    # The values of --where may be sites or ids, so only its columns are told.
    columns = (Condition.parse(text).column for text in record.settings.get("where", []))
    chosen_by = list(dict.fromkeys([*record.settings.get("chosen_by", []), *columns]))

    def shared(name: str, value: Any) -> Any:
        if name == "source":
            return list(record.spec.sources)
        is_word = get_origin(fields[name].annotation) is Literal
        if isinstance(value, int | float) or is_word or name in SHARED_TEXT_SETTINGS:
            return value
        return type(value)() if isinstance(value, list | dict) else None

    if local := record.recalibration:
        steps = [list(map(task.anonymous, of_task)) for task, of_task in zip(record.tasks, local.steps, strict=True)]
        local = local.model_copy(update={"steps": steps})
    return Record(
        **{name: getattr(record, name) for name in SHARED_FIELDS},
        format_version=FORMAT_VERSION,
        calibrations=[
            [t.anonymous(c) for t, c in zip(record.tasks, of_fold, strict=True)] for of_fold in record.calibrations
        ],
        recalibration=local,
        spec=record.spec.model_copy(update={"clinical": clinical}),
        settings={name: shared(name, value) for name, value in record.settings.items() if name in fields}
        | {"one_vector": record.spec.one_vector, "learners": record.spec.main_learners}
        | ({"chosen_by": chosen_by} if chosen_by else {}),
        inherited=TrainingProvenance(incomplete=True),
        folds=[_numbered(fold, number) for number, fold in enumerate(record.folds)],
        cases=[],
        files={},
    )


def _numbered(fold: Fold, number: int) -> Fold:
    members = [
        Member(name=member.name, reported_as=str(number), seed=member.seed, validation=[]) for member in fold.members
    ]
    return Fold(repeat=fold.repeat, name=str(number), pool=[], test=[], members=members)


def shared_metrics(metrics: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the part of a metrics.json that is about the whole cohort."""
    targets: dict[str, Any] = {}
    for label, summary in (metrics or {"targets": {}})["targets"].items():
        targets[label] = {name: summary[name] for name in SHARED_METRICS if name in summary} | {"subgroups": {}}
        targets[label]["audit"] = {  # the main input goes by the name of its folder, which could name a site
            name: audited | {"beside": "main input"} if audited.get("beside") else audited
            for name, audited in summary.get("audit", {}).items()
        }
    return {"targets": targets}


def is_checked(run: SavedRun) -> bool:
    """Return whether it is known to hide each patient. A package without the mark no longer has the folds to tell."""
    if not (run.unpacked and run.record.members):
        return True
    with run.reading(member_path(run.home, run.record.folds[0].members[0])) as path:
        return bool(read_record(path).get(CHECKED))


def parts_of(learner: Learner) -> Mapping[str, Learner]:
    """Return a stack's learners by name, or else the one learner."""
    return learner.parts if isinstance(learner, Stack) else {MAIN: learner}


def _share_centres(learners: Sequence[Learner], detectors: Sequence[OodDetector]) -> None:
    """Give all of a run's models one centre for each input, without changing their predictions.

    The means of two models would differ by the few patients that only one of them saw.
    """
    parts = {name: [parts_of(learner)[name] for learner in learners] for name in parts_of(learners[0])}
    centres: dict[str, np.ndarray] = {MAIN: np.mean([detector.centre for detector in detectors], axis=0)}
    if joint := [part for part in parts.get(JOINT, ()) if isinstance(part, JointModel)]:
        centres = JointModel.centres(joint) | centres
    for name, models in parts.items():
        models[0].share_centre(models, centres.get(learners[0].spec.input_of(name), centres[MAIN]))


def with_shared_centre(detectors: Sequence[OodDetector]) -> list[OodDetector]:
    """Return the folds' detectors with their mean centre and spread, which is all that the shift notice takes."""
    centre, spread = np.mean([(detector.centre, detector.spread) for detector in detectors], axis=0)
    return [replace(detector, centre=centre, spread=spread) for detector in detectors]


def write_package(path: Path, run: SavedRun, record: Record, metrics: Mapping[str, Any], card: str) -> None:
    """Write the run's models, with shared centres, and the given record, metrics and card as one file."""
    members = record.members
    learners, detectors = [run.learner(member) for member in members], run.detectors
    records = [read_record(member_path(run.home, member)) for member in members]
    if records and CHECKED not in records[0]:  # or else they are shared already
        _share_centres(learners, detectors)
    if not (CHECKED in records[0] if records else run.unpacked):
        detectors = with_shared_centre(detectors)
    checked = is_checked(run)

    def files() -> Iterator[tuple[str, bytes]]:
        yield package.CARD, card.encode()
        yield package.RECORD, package.as_json(record.model_dump(mode="json"))
        yield package.METRICS, package.as_json(metrics)
        for fold, detector in zip(record.folds, detectors, strict=True):
            yield ood_path(Path(), fold).as_posix(), detector.stored()
        for fold, classifier in zip(record.folds, run.type_classifiers, strict=False):
            yield classifier_path(Path(), fold).as_posix(), classifier.stored()
        for member, learner, stored in zip(members, learners, records, strict=True):
            yield (
                member_path(Path(), member).as_posix(),
                _state_alone(learner, {"stamp": stored["stamp"], CHECKED: checked}),
            )

    package.pack(path, files())


def _state_alone(learner: Learner, record: Mapping[str, Any]) -> bytes:
    """Return whatever the learner saves, without the history of its validation patients."""
    state = {WEIGHTS + name: value.contiguous().clone() for name, value in learner.save().items()}
    return save(state, {"record": json.dumps(record)})
