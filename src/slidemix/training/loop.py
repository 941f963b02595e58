"""Training one model on its training cases, and stopping by its validation cases."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, isfinite

import numpy as np
import torch
from torch import Tensor

from slidemix.errors import SlidemixError
from slidemix.features.bags import BagCache
from slidemix.hardware import Hardware
from slidemix.models.model import BagModel
from slidemix.progress import counted
from slidemix.tasks.targets import Tasks
from slidemix.tasks.task import Fitted
from slidemix.training.batches import group_rows, micro_batches, subsample
from slidemix.training.recipe import TrainingSettings


@dataclass(frozen=True)
class Forward:
    logits: np.ndarray
    embeddings: np.ndarray
    expert_weights: np.ndarray  # n × A, with no columns for a lone aggregator


@dataclass(frozen=True)
class History:
    training_loss: list[float]
    validation_loss: list[float]
    expert_weights: list[np.ndarray]  # of the validation cases, per epoch
    best_epoch: int


@torch.no_grad()
def forward_all(model: BagModel, cache: BagCache, rows: Sequence[int], budget: int) -> Forward:
    """In float32, so that a case's result does not depend on the cases beside it."""
    model.eval()
    parts = []
    for group, bags in micro_batches(cache, rows, budget, model.centre.device):
        output = model(bags)
        weights = output.pooled.expert_weights
        parts.append(
            (output.logits, output.pooled.embedding, torch.empty(len(group), 0) if weights is None else weights)
        )
    return Forward(*(torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)))


class WeightAverage:
    """A moving average of the trained weights. With no reach, it is the weights themselves."""

    def __init__(self, parameters: Sequence[Tensor], reach_steps: float) -> None:
        self._live = [p.detach() for p in parameters]
        self._average = [p.clone() for p in self._live] if reach_steps > 1 else self._live
        self._reach, self._steps = reach_steps, 0

    def update(self) -> None:
        self._steps += 1
        if self._average is not self._live:
            torch._foreach_lerp_(self._average, self._live, 1 / min(self._steps, self._reach))

    def snapshot(self) -> list[Tensor]:
        return [p.clone() for p in self._average]

    def restore(self, values: list[Tensor]) -> None:
        torch._foreach_copy_(self._live, values)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        live = [p.clone() for p in self._live]
        self.restore(self._average)
        yield
        self.restore(live)


@dataclass
class Trainer:
    model: BagModel
    cache: BagCache
    tasks: Tasks
    fitted: Sequence[Fitted]
    targets: Tensor  # of the whole cohort, on the device
    settings: TrainingSettings
    hardware: Hardware
    rng: np.random.Generator

    def accumulate(self, rows: Sequence[int], scaled: Callable[[Tensor], Tensor] = lambda loss: loss) -> Tensor:
        """Add one step's gradient, holding one micro-batch at a time. Returns the step's loss."""
        settings, model = self.settings, self.model
        kept = subsample({row: self.cache.sizes[row] for row in rows}, settings, self.rng)
        batches = partial(micro_batches, self.cache, rows, settings.token_budget, self.hardware.device, kept)
        plans = None
        if len(group_rows(self.cache, rows, settings.token_budget, kept)) > 1:
            with self.hardware.autocast():
                plans = model.plan_step(bags for _, bags in batches())
        total = self.targets.new_zeros(())
        for i, (group, bags) in enumerate(batches()):
            targets = self.targets[group]
            with self.hardware.autocast():
                output = model(replace(bags, plan=plans[i]) if plans else bags)
                task_loss = self.tasks.loss(output.logits, targets, self.fitted, settings.class_weights)
                loss = model.loss(output, task_loss, self.tasks.class_indices(targets)).sum() / len(rows)
            scaled(loss).backward()
            total += loss.detach()
        return total

    def fit(self, train: Sequence[int], validation: Sequence[int]) -> History:
        """Leave the model at its best epoch."""
        settings, model = self.settings, self.model
        trained = [p for p in model.parameters() if p.requires_grad]
        kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
        optimiser = kind(trained, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.epochs)
        scaler = torch.amp.GradScaler(self.hardware.device.type, enabled=self.hardware.dtype == torch.float16)
        steps = ceil(len(train) / settings.step_bags)
        average = WeightAverage(trained, settings.average_epochs * steps)
        first_counted = min(model.aggregator.warmup_epochs, settings.epochs - 1)
        history = History([], [], [], first_counted)

        for epoch in counted(range(settings.epochs), "One model", "epochs at most"):
            model.train().aggregator.begin_epoch(epoch)
            total = self.targets.new_zeros(())
            # Steps of equal size: a last step of one bag would count as much as a full one.
            for rows in np.array_split(self.rng.permutation(train), steps):
                optimiser.zero_grad()
                total += self.accumulate(rows.tolist(), scaler.scale)
                scaler.step(optimiser)
                scaler.update()
                average.update()
            if settings.schedule == "cosine":
                cosine.step()
            with average.in_place():
                loss, expert_weights = self._validate(validation)
            history.training_loss.append(float(total) / steps)
            history.validation_loss.append(loss)
            history.expert_weights.append(expert_weights)
            if epoch == first_counted or (epoch > first_counted and loss < history.validation_loss[history.best_epoch]):
                history, best = replace(history, best_epoch=epoch), average.snapshot()
            if settings.patience and epoch - history.best_epoch >= settings.patience:
                break
        average.restore(best)
        return history

    def _validate(self, rows: Sequence[int]) -> tuple[float, np.ndarray]:
        forward = forward_all(self.model, self.cache, rows, self.settings.token_budget)
        logits = self.targets.new_tensor(forward.logits)
        loss = float(self.tasks.loss(logits, self.targets[list(rows)], self.fitted, self.settings.class_weights).mean())
        if not isfinite(loss):
            raise SlidemixError("Training diverged. Lower the learning_rate, or use --precision float32.")
        return loss, forward.expert_weights
