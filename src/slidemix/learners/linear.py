"""The linear probe: a ridge-penalised linear model of a bag's mean feature."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from slidemix.features.bags import bag_means
from slidemix.features.batch import BagBatch
from slidemix.learners.learner import History, InstanceScores, Learner, Outputs, State, TrainingData
from slidemix.learners.ridge import Linear, fit_linear
from slidemix.tasks.targets import Tasks


class LinearProbe(Learner):
    fits_fold_at_once = True

    linear: Linear
    training_mean: np.ndarray

    def fit(self, data: TrainingData) -> None:
        self.fit_fold([self], [data])

    @classmethod
    def fit_fold(cls, learners: Sequence[Self], data: Sequence[TrainingData]) -> list[History | None]:
        """The fold's models share one decomposition, and one choice of penalty."""
        first = data[0]
        pool, means = sorted(first.train + first.validation), first.bags.means
        inner = [np.isin(pool, rows) for rows in first.inner_folds]
        left_out = [np.isin(pool, own.validation) for own in data]
        models = fit_linear(means[pool], first.targets[pool], learners[0].tasks, first.stats, inner, left_out)
        for learner, linear, own in zip(learners, models, data, strict=True):
            learner.linear, learner.training_mean = linear, means[own.train].mean(0)
        return [None] * len(learners)

    def predict(self, bags: BagBatch) -> Outputs:
        means = bag_means(bags)
        return Outputs(self.linear(means), means)

    def explain(self, bag: BagBatch) -> InstanceScores:
        """The evidence adds up exactly to the logits' distance from those of the training mean."""
        x, weight = bag.x.float(), torch.from_numpy(self.linear.weight).float()
        evidence = (x @ weight).numpy() - self.training_mean @ self.linear.weight
        return InstanceScores(np.full(len(x), 1 / len(x)), evidence / len(x))

    def save(self) -> State:
        arrays = {"weight": self.linear.weight, "bias": self.linear.bias, "training_mean": self.training_mean}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def load(self, state: State) -> None:
        self.linear = Linear(state["weight"].numpy(), state["bias"].numpy())
        self.training_mean = state["training_mean"].numpy()

    def count_parameters(self) -> dict[str, int]:
        return dict.fromkeys(("total", "trainable"), self.linear.weight.size + self.linear.bias.size)

    @classmethod
    def title(cls, settings: Mapping[str, Any]) -> str:
        return "linear probe"

    @classmethod
    def methods(cls, settings: Mapping[str, Any], tasks: Tasks) -> str:
        return "It is a class-weighted ridge model of the bag's mean feature, with a cross-validated penalty."
