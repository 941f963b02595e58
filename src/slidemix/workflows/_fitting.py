"""Fitting every model of a study that is not on disk yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from slidemix.execution.pool import Pool
from slidemix.features.bags import CACHE_BYTES, bag_size
from slidemix.files import stamp
from slidemix.hardware import HardwareSettings
from slidemix.models.catalogue import ModelSettings
from slidemix.progress import progress, say
from slidemix.runs.record import Seen
from slidemix.runs.run import member_path
from slidemix.tasks.task import DecisionSettings
from slidemix.training.blueprint import Blueprint
from slidemix.training.job import Base, Job, last_cache
from slidemix.training.recipe import TrainingSettings
from slidemix.workflows._settings import Settings
from slidemix.workflows._study import Study, refuse_order_dependence

# Below this many instances per epoch, over all models, starting processes costs more than it saves.
WORTH_PROCESSES = 30_000


@dataclass(frozen=True)
class Bases:
    """What each member is tuned from."""

    blueprint: Blueprint
    by_member: Mapping[str, Base]
    seen: Seen = field(default_factory=Seen)


@dataclass(frozen=True)
class Experiment:
    """One model and recipe on one study: what becomes a run."""

    study: Study
    settings: Settings
    path: Path
    bases: Bases | None = None

    @cached_property
    def blueprint(self) -> Blueprint:
        if self.bases:
            return self.bases.blueprint
        shape = {"in_features": self.study.description.width, "outputs": self.study.tasks.outputs}
        settings = self.settings.part(ModelSettings)
        if settings.peaks == "auto":  # a maximum over a subsample would differ from the one met in prediction
            settings.peaks = bool(np.median([*map(bag_size, self.study.bags)]) > self.settings.subsample_up_to)
        return Blueprint(settings=settings, **shape)

    @cached_property
    def jobs(self) -> list[Job]:
        study, blueprint, jobs = self.study, self.blueprint, []
        refuse_order_dependence(blueprint.settings, study.description.kind)
        means, variances = study.moments
        for fold in study.folds:
            fitted = study.tasks.fit(study.targets[fold.pool])
            for member in fold.members:
                train = fold.train(member)
                spread = np.sqrt(variances[train].mean(0) + means[train].var(0))
                job = Job(
                    path=member_path(self.path, member),
                    blueprint=blueprint,
                    settings=self.settings.part(TrainingSettings),
                    hardware=self.settings.part(HardwareSettings),
                    seed=member.seed,
                    tasks=study.tasks,
                    fitted=fitted,
                    bags=[study.bags[row] for row in train + member.validation + fold.test],
                    targets=study.targets[train + member.validation],
                    training_cases=len(train),
                    moments=(means[train].mean(0), spread),
                    base=self.bases.by_member[member.name] if self.bases else None,
                )
                jobs.append(job)
        return jobs

    @cached_property
    def stamp(self) -> str:
        after_training = self.settings.part(DecisionSettings).model_dump()
        return stamp([job.stamp for job in self.jobs], [case.model_dump() for case in self.study.cases], after_training)


def fit(jobs: Sequence[Job], settings: Settings) -> None:
    instances = sum(bag_size(bag) for job in jobs for bag in job.bags)
    pool = Pool.choose(settings, len(jobs), worth_starting=instances > WORTH_PROCESSES)
    needed_bytes = max(4 * job.blueprint.in_features * sum(map(bag_size, job.bags)) for job in jobs)
    cache_bytes = min(needed_bytes, CACHE_BYTES // pool.workers)
    waiting = [job for job in jobs if not job.is_done]
    say(
        f"Training {len(waiting)} models"
        + (f"; {len(jobs) - len(waiting)} are done already." if len(waiting) < len(jobs) else ".")
    )
    with progress("Training", len(waiting), "models") as advance:
        for _ in pool.map([partial(job, cache_bytes) for job in waiting], cache_bytes):
            advance(1)
    last_cache.clear()
