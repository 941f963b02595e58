"""The second and last pass over the feature files: every model's outputs on the whole bags that it did not train on."""

from dataclasses import dataclass

import numpy as np

from slidemix.cohort.folds import Member
from slidemix.evaluation.agreement import divergence, top_overlaps
from slidemix.execution.hardware import Hardware
from slidemix.experiments.experiment import Experiment
from slidemix.features.batch import BagBatch
from slidemix.learners.learner import Outputs
from slidemix.learners.scoring import score_bags
from slidemix.runs.run import load_learner, member_path

COMPARED_CASES = 200  # for the agreement between experts


@dataclass(frozen=True)
class Scores:
    rows: dict[str, list[int]]  # by member, ascending
    outputs: dict[str, Outputs]
    expert_pairs: list[list[float]]  # per case: the divergence of its two heaviest experts, then their overlaps

    def of(self, member: Member, rows: list[int]) -> Outputs:
        return self.outputs[member.name][np.searchsorted(self.rows[member.name], rows)]


def score(experiment: Experiment) -> Scores:
    study, hardware = experiment.study, Hardware.choose(experiment.settings.machine)
    learners, wanted = {}, {}
    for fold in study.folds:
        for member in fold.members:
            path = member_path(experiment.folder.work, member)
            learners[member.name] = load_learner(path, experiment.spec, study.tasks, hardware)
            wanted[member.name] = sorted(member.validation + fold.test)
    # Each fold's first model speaks for it. After tuning, its embeddings of all the cases are probed.
    speakers = {fold.members[0].name: fold for fold in study.folds if fold.repeat == 0}
    if experiment.bases:
        wanted |= {name: list(range(len(study.cases))) for name in speakers}
    compared = {name: set(fold.test[:: -(-len(study.cases) // COMPARED_CASES)]) for name, fold in speakers.items()}
    pairs = []

    def compare_experts(rows: list[int], bags: BagBatch) -> None:
        for name, own in compared.items():
            for i, row in enumerate(rows):
                if row in own and len(experts := learners[name].experts(bags.select([i]))) > 1:
                    a, b = experts[0].attention, experts[1].attention
                    pairs.append([divergence(a, b), *top_overlaps(a, b)])

    bags = study.working_set
    return Scores(wanted, score_bags(bags.whole, bags.sizes, learners, wanted, compare_experts), pairs)
