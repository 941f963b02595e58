"""Choosing the trained model that each tuned one starts from."""

from functools import partial
from pathlib import Path

from torch import Tensor

from slidemix.cohort.folds import Fold, Member
from slidemix.encoders.loaders import read_state
from slidemix.errors import SlidemixError, some
from slidemix.files import content_digest
from slidemix.models.cls_tuning import TuningSettings
from slidemix.models.feather import FEATHER, from_feather
from slidemix.runs.run import Run, member_path
from slidemix.training.blueprint import Blueprint
from slidemix.training.job import Base, read_record, read_weights
from slidemix.workflows._fitting import Bases
from slidemix.workflows._settings import Settings
from slidemix.workflows._study import Study


def find_bases(base: Path, study: Study, settings: Settings) -> Bases:
    bases = _from_file(base, study, settings) if base.is_file() else _from_run(Run.load(base), study, settings)
    bases.blueprint.build()  # refuses a base with nothing to tune
    return bases


def _from_run(base: Run, study: Study, settings: Settings) -> Bases:
    if base.record.blueprint.tuning:
        raise SlidemixError(f"{base.path} is itself a tuned run. Give --base the run that it was tuned from.")
    if conflicts := "; ".join(study.description.conflicts(base.record.features)):
        raise SlidemixError(
            f"These features were not made like the base's ({conflicts}). It needs {base.record.features}."
        )
    offered = [(fold, member) for fold in base.record.folds for member in fold.members]
    if settings.base_model is not None:
        if settings.base_model >= len(offered):
            raise SlidemixError(f"The base has {len(offered)} models, counted from 0. Lower base_model.")
        offered = [offered[settings.base_model]]

    chosen, used = {}, []
    for fold in study.folds:
        clean = _not_trained_on(fold, offered, base, study, settings)
        for member in fold.members:
            # On the same folds this is the matching model, which also left out the same validation patients.
            validation = {study.cases[row].patient for row in member.validation}
            source_fold, source = min(
                clean,
                key=lambda pair: sum(base.record.cases[row].patient in validation for row in pair[0].train(pair[1])),
            )
            path = member_path(base.path, source)
            chosen[member.name] = Base(read_record(path)["stamp"], partial(read_weights, path))
            used.append(source_fold)
    tuned = {
        "outputs": study.tasks.outputs,
        "base_outputs": base.tasks.outputs,
        "tuning": settings.part(TuningSettings),
    }
    return Bases(base.record.blueprint.model_copy(update=tuned), chosen, base.seen(used))


def _not_trained_on(
    fold: Fold, offered: list[tuple[Fold, Member]], base: Run, study: Study, settings: Settings
) -> list[tuple[Fold, Member]]:
    tested = [study.cases[row] for row in fold.test]
    folds = {id(source): source for source, _ in offered}
    met = {
        key: base.seen([source]).among(tested, study.parts, by_id=not settings.distinct_ids)
        for key, source in folds.items()
    }
    if all(met.values()):
        fewest = sorted({case.patient for case in min(met.values(), key=len)})
        raise SlidemixError(
            f"The base has seen {len(fewest)} of the patients that fold {fold.name} tests: {some(fewest)}. Use a base "
            "from other patients or on the same folds, or leave out --base. If only the ids are alike, use "
            "--distinct-ids."
        )
    return [(source, member) for source, member in offered if not met[id(source)]]


def _feather_state(path: Path, width: int) -> dict[str, Tensor]:
    try:
        return from_feather(read_state(path), width)
    except (KeyError, ValueError, RuntimeError) as error:
        raise SlidemixError(
            f"{path} is not an ABMIL in FEATHER's layout for {width} features ({error}). "
            "Give the weights made for your encoder, or a run folder."
        ) from error


def _from_file(path: Path, study: Study, settings: Settings) -> Bases:
    width = study.description.width
    _feather_state(path, width)
    base = Base(content_digest([path]), partial(_feather_state, path.absolute(), width))
    blueprint = Blueprint(
        settings=FEATHER,
        in_features=width,
        outputs=study.tasks.outputs,
        base_outputs=1,
        tuning=settings.part(TuningSettings),
    )
    return Bases(blueprint, {member.name: base for fold in study.folds for member in fold.members})
