"""A saved run, which needs nothing but its folder or its package to predict."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError

from slidemix.bags.bags import Bag, FeatureFile, read_bag
from slidemix.cohort.folds import Fold, Member
from slidemix.core.errors import SlidemixError
from slidemix.core.execution.config import MachineConfig
from slidemix.core.execution.hardware import Hardware
from slidemix.encoders.encoder import EncoderAdapter
from slidemix.evaluation.assessment import MODEL
from slidemix.evaluation.ensemble import FoldEnsemble, FoldPrediction, decide
from slidemix.evaluation.ood import OodDetector
from slidemix.evaluation.recalibration import mean_of_folds
from slidemix.instances.classifier import TypeClassifier
from slidemix.learners.case_bags import case_bag
from slidemix.learners.job import read_weights
from slidemix.learners.learner import Learner
from slidemix.learners.scoring import score_bags
from slidemix.learners.spec import ModelSpec
from slidemix.learners.tree import learner_for, new_learner
from slidemix.runs.migrations.models import migrate_weights
from slidemix.runs.migrations.records import with_sketches
from slidemix.runs.package import Unpacked, damaged, holds_no_patients
from slidemix.runs.record import RECALIBRATED, SEEN, Record
from slidemix.runs.results import SavedPredictions
from slidemix.runs.seen import TrainingProvenance
from slidemix.tasks.config import SurvivalConfig
from slidemix.tasks.targets import Tasks


def member_path(folder: Path, member: Member) -> Path:
    """Return the file of one member's weights in a run's folder."""
    return folder / "models" / f"{member.name}.safetensors"


def ood_path(folder: Path, fold: Fold) -> Path:
    """Return the file of one fold's out-of-distribution detector in a run's folder."""
    return folder / "models" / f"{fold.members[0].name.rpartition('-')[0]}-familiarity.safetensors"


def classifier_path(folder: Path, fold: Fold) -> Path:
    """Return the file of one fold's classifier of instances in a run's folder."""
    return folder / "models" / f"{fold.members[0].name.rpartition('-')[0]}-types.safetensors"


def model_files(folder: Path, record: Record) -> list[Path]:
    """Return every file that the run needs in order to predict."""
    of_folds = [ood_path, classifier_path] if record.instance_types else [ood_path]
    members = [member_path(folder, member) for member in record.members]
    return members + [path_of(folder, fold) for fold in record.folds for path_of in of_folds]


def load_learner(path: Path, spec: ModelSpec, tasks: Tasks, hardware: Hardware) -> Learner:
    """Return the trained learner whose weights are in `path`."""
    learner = new_learner(spec, tasks, hardware)
    learner.load(migrate_weights(read_weights(path), spec))
    return learner


@dataclass(frozen=True, repr=False)
class SavedRun(SavedPredictions):
    """A trained run: its record, and the way to its models and results."""

    record: Record
    unpacked: Unpacked | None = None  # of a package

    @classmethod
    def load(cls, path: str | Path, scratch: Path | None = None) -> Self:
        """Open a run, a package or a folder of `calibrate`. Give `scratch` where other machines must read a package."""
        path = Path(path).absolute()
        is_recalibrated = (path / RECALIBRATED).is_file() and (path / SEEN).is_file()
        file = path / RECALIBRATED if is_recalibrated else path
        unpacked = Unpacked(file, scratch) if file.is_file() else None
        record = unpacked.record if unpacked else Record.load(path)
        if is_recalibrated:
            seen = TrainingProvenance.load(path / SEEN)
            record = record.model_copy(update={"inherited": seen, "unknown_patients": seen.incomplete})
        run = cls(path, Tasks(record.tasks), record, unpacked)
        for model in (model for model in model_files(run.home, record) if not model.is_file()):
            missing = SlidemixError(f"{model} is missing. Copy the whole run folder, or train the run again.")
            raise damaged(file) if unpacked else missing
        return run

    @property
    def home(self) -> Path:
        """Return the folder that holds `models`."""
        return self.unpacked.folder if self.unpacked else self.path

    def refuse_if_package(self) -> None:
        """Refuse what needs the run's patients, which a package does not hold."""
        if self.unpacked:
            raise holds_no_patients(self.path)

    @property
    def metrics(self) -> dict[str, Any] | None:
        return SavedPredictions(self.home, self.tasks).metrics

    @property
    def inputs(self) -> pd.DataFrame:
        self.refuse_if_package()
        return super().inputs

    def table(self, name: str) -> pd.DataFrame:
        self.refuse_if_package()
        return super().table(name)

    def held_out_predictions(self) -> pd.DataFrame:
        """Return the rows behind the run's pooled figures, for every repeat."""
        return self.table("baseline_predictions.csv").query(f"predictor == '{MODEL}'").drop(columns="predictor")

    def adapted(self, config: SurvivalConfig) -> Self:
        """Return the same models, giving other risk groups or horizons."""
        adapted = [self.tasks.adapted(of_fold, config) for of_fold in self.record.deciding]
        tasks, recalibration = self.tasks.as_calibrated(adapted[0]), self.record.recalibration
        changes = (
            {"recalibration": recalibration.ending_with(adapted[0])} if recalibration else {"calibrations": adapted}
        )
        return replace(self, tasks=Tasks(tasks), record=self.record.model_copy(update=changes | {"tasks": tasks}))

    @contextmanager
    def reading(self, path: Path) -> Iterator[Path]:
        """Yield the path of a model file, and turn a failure to load it into a refusal."""
        try:
            yield path
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            cause = str(error).partition("\n")[0]
            raise SlidemixError(f"The GPU cannot take the model. Free it, or use --device cpu. {cause}") from error
        except (SafetensorError, KeyError, RuntimeError, TypeError) as error:
            in_run = SlidemixError(f"{path} is damaged, or its model has changed since. Copy or train it again.")
            raise (damaged(self.path) if self.unpacked else in_run) from error

    def learner(self, member: Member, hardware: Hardware | None = None) -> Learner:
        """Return a member's trained model, read from its file."""
        self.refuse_without_label()
        with self.reading(member_path(self.home, member)) as path:
            return load_learner(path, self.record.spec, self.tasks, hardware or Hardware())

    @cached_property
    def encoder_adapter(self) -> EncoderAdapter | None:
        """Return what a run that tuned its encoder adds to the frozen one."""
        members = (member for fold in self.record.folds for member in fold.members)
        return learner_for(self.record.spec).encoder_adapter(map(self.learner, members))

    def bag(self, row: int) -> Bag:
        """Return the bag of the case in this row of the run's cohort."""
        return case_bag(self.record.cases[row], self.record.files, self.record.spec.clinical)

    @cached_property
    def sketched_files(self) -> dict[str, FeatureFile]:
        """Return the run's feature files, each with a sketch where one can be had."""
        return with_sketches(self.record.files)

    def seen(self, rows: Collection[int] | None = None) -> TrainingProvenance:
        """Return whom the models learned from: the cases in `rows`, or all in training, and those whom a base saw."""
        rows = {row for fold in self.record.folds for row in fold.pool} if rows is None else rows
        return TrainingProvenance.of(
            [self.record.cases[row] for row in rows], self.sketched_files, self.record.inherited
        )

    @cached_property
    def detectors(self) -> list[OodDetector]:
        """Return each fold's out-of-distribution detector."""
        return list(map(self._detector, self.record.folds))

    def _detector(self, fold: Fold) -> OodDetector:
        with self.reading(ood_path(self.home, fold)) as path:
            return OodDetector.load(path)

    @cached_property
    def type_classifiers(self) -> list[TypeClassifier]:
        """Return each fold's classifier of instances, if the run has them."""
        classifiers = []
        for fold in self.record.folds if self.record.instance_types else ():
            with self.reading(classifier_path(self.home, fold)) as path:
                classifiers.append(TypeClassifier.load(path))
        return classifiers

    def refuse_without_label(self) -> None:
        """Refuse what needs a model of the patients' labels, which a run that only types instances lacks."""
        if not self.tasks.tasks:
            raise SlidemixError(
                f"{self.path} types cells or tiles and predicts no label of the patients, which this needs. "
                "Use `predict` or `view`, or train again with --label."
            )

    def decide(self, predictions: Sequence[FoldPrediction], targets: np.ndarray | None) -> pd.DataFrame:
        """Return the prediction columns, from folds that predicted the same cases."""
        if recalibration := self.record.recalibration:
            predictions = [recalibration.apply(self.tasks, mean_of_folds(predictions))]
        return decide(self.tasks, predictions, targets)

    def fold_prediction(self, fold: int, logits: Sequence[np.ndarray], ood_scores: np.ndarray) -> FoldPrediction:
        """Return a fold's calibrated prediction, from the logits of some or all of its members."""
        ensemble = FoldEnsemble(self.tasks, self.record.calibrations[fold])
        return ensemble.predict(range(len(ood_scores)), logits, ood_scores)


def case_embeddings(run: SavedRun, member: Member) -> pd.DataFrame:
    """Return a row for each of the run's cases, with its embedding by that model."""
    run.refuse_if_package()
    rows, learner = range(len(run.record.cases)), run.learner(member, Hardware.choose(MachineConfig()))
    sizes = [run.bag(row).size for row in rows]
    [outputs] = score_bags(lambda row: read_bag(run.bag(row)), sizes, {"": learner}, {"": rows}).values()
    ids = pd.Index([case.id for case in run.record.cases], name="id")
    return pd.DataFrame(outputs.embeddings, ids).add_prefix("e")
