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
from slidemix.training.augmentation import Variation
from slidemix.training.batches import group_rows, micro_batches
from slidemix.training.inference import forward_all
from slidemix.training.recipe import TrainingSettings

GPU_BUDGET_FACTOR = 16


@dataclass(frozen=True)
class History:
    training_loss: list[float]
    validation_loss: list[float]
    expert_weights: list[np.ndarray]  # of the validation cases, per epoch
    best_epoch: int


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

    def __post_init__(self) -> None:
        self._trained = [p for p in self.model.parameters() if p.requires_grad]
        self.budget = self.settings.token_budget * (GPU_BUDGET_FACTOR if self.hardware.device.type == "cuda" else 1)

    def accumulate(self, rows: Sequence[int], scaled: Callable[[Tensor], Tensor] = lambda loss: loss) -> Tensor:
        """Set one step's gradient, holding one micro-batch at a time. Returns the step's loss."""
        sizes = {row: self.cache.sizes[row] for row in rows}
        variation = Variation.draw(sizes, len(self.model.centre), self.settings, self.rng)
        while True:
            groups = group_rows(self.cache, rows, self.budget, variation)
            try:
                return self._backward(groups, variation, scaled)
            except torch.OutOfMemoryError as error:
                if len(groups) == len(rows):
                    raise SlidemixError(
                        f"A bag of {max(sizes.values()):,} instances does not fit on {self.hardware.device}. "
                        "Use a lighter --model, fewer --workers, or --device cpu."
                    ) from error
                self.budget //= 2

    def _backward(self, groups: list[list[int]], variation: Variation, scaled: Callable[[Tensor], Tensor]) -> Tensor:
        model, rows = self.model, [row for group in groups for row in group]
        batches = partial(micro_batches, self.cache, groups, self.hardware.device, variation)
        for parameter in self._trained:
            parameter.grad = None
        with self.hardware.autocast():
            plans = model.plan_step(batches()) if len(groups) > 1 else None
        total = self.targets.new_zeros(())
        for i, (targets, bags) in enumerate(zip(self.targets[rows].split([*map(len, groups)]), batches(), strict=True)):
            with self.hardware.autocast():
                output = model(replace(bags, plan=plans[i]) if plans else bags)
                task_loss = self.tasks.loss(output.logits, targets, self.fitted, self.settings.class_weights)
                loss = model.loss(output, task_loss, self.tasks.class_indices(targets)).sum() / len(rows)
            scaled(loss).backward()
            total += loss.detach()
        return total

    def fit(self, train: Sequence[int], validation: Sequence[int]) -> History:
        """Leave the model at its best epoch."""
        settings, model, trained = self.settings, self.model, self._trained
        kind = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
        optimiser = kind(trained, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.epochs)
        scaler = torch.amp.GradScaler(self.hardware.device.type, enabled=self.hardware.dtype == torch.float16)
        steps = min(len(train), max(settings.least_steps, ceil(len(train) / settings.step_bags)))
        average = WeightAverage(trained, settings.average_epochs * steps)
        settled = min(settings.least_bags // len(train), settings.epochs // 4)
        first_counted = min(max(model.aggregator.warmup_epochs, settled), settings.epochs - 1)
        history, gained = History([], [], [], 0), 0

        for epoch in counted(range(settings.epochs), "One model", "epochs at most"):
            model.train().aggregator.begin_epoch(epoch)
            total = self.targets.new_zeros(())
            # Steps of equal size: a last step of one bag would count as much as a full one.
            for rows in np.array_split(self.rng.permutation(train), steps):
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
            if epoch <= first_counted or loss < history.validation_loss[history.best_epoch]:
                history, best = replace(history, best_epoch=epoch), average.snapshot()
            if epoch <= first_counted or loss < history.validation_loss[gained] - settings.least_gain:
                gained = epoch
            if settings.patience and epoch - gained >= settings.patience:
                break
        average.restore(best)
        return history

    def _validate(self, rows: Sequence[int]) -> tuple[float, np.ndarray]:
        forward = forward_all(self.model, self.cache, rows, self.hardware)
        logits = self.targets.new_tensor(forward.logits)
        loss = float(self.tasks.loss(logits, self.targets[list(rows)], self.fitted, self.settings.class_weights).mean())
        if not isfinite(loss):
            raise SlidemixError("Training diverged. Lower the learning_rate, or use --precision float32.")
        return loss, forward.expert_weights
