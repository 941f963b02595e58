"""Training many of the default's networks as one model, of which each stops by its own validation cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, cos, pi

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from slidemix.bags.batch import sent_to
from slidemix.core.execution.hardware import Hardware, free_gpu_bytes
from slidemix.core.execution.threads import stop_if_cancelled
from slidemix.learners.learner import History, TrainingData, positions_by_key
from slidemix.learners.neural.augmentation import step_sizes
from slidemix.learners.neural.blocks import Draw, ResidentBags, Sampler
from slidemix.learners.neural.trainer import Stopping, instance_budget
from slidemix.learners.spec import ModelSpec
from slidemix.models.batched import BatchedMixture, set_weights, stacked_weights
from slidemix.models.mixture import FusedMixture
from slidemix.models.model import BagModel
from slidemix.models.routing import Gate
from slidemix.tasks.targets import Tasks

ACTIVATIONS = 12  # vectors of the network's width that a step keeps for each instance
CPU_BYTES = 2**25  # what a step may hold, so that it stays in the cache
GPU_SHARE = 0.25  # of the free memory


def batches_of(spec: ModelSpec, data: Sequence[TrainingData], hardware: Hardware) -> list[list[int]]:
    """Return the positions of the fits that train together: as many as suit the device."""
    is_gpu = hardware.device.type == "cuda"
    # A CPU gains nothing from more than a fold, and its results then never depend on which folds were done already.
    keys = ((fit.config.steps(len(fit.train)), None if is_gpu else fit.fold_key) for fit in data)
    batches = []
    for positions in positions_by_key(keys):
        fit = data[positions[0]]
        steps = fit.config.steps(len(fit.train))
        instances = step_sizes(np.array(fit.bags.kept_sizes), fit.config, np.random.default_rng(0))[fit.train].sum()
        step_bytes = instances / steps * (spec.in_features + ACTIVATIONS * spec.config.width) * hardware.dtype.itemsize
        room = GPU_SHARE * free_gpu_bytes(hardware.device) if is_gpu else CPU_BYTES
        count = min(len(positions), ceil(len(positions) * step_bytes / room))
        batches += [batch.tolist() for batch in np.array_split(positions, count)]
    return batches


@dataclass
class _Member:
    """A member is one model of the batch, with what it does not share."""

    model: BagModel
    data: TrainingData
    tasks: Tasks
    sampler: Sampler

    def __post_init__(self) -> None:
        data = self.data
        self.rng = np.random.default_rng(data.seed)
        mixture = self.model.aggregator
        assert isinstance(mixture, FusedMixture)
        self.experts = len(mixture.experts)
        self.bags = np.array([self.sampler.resident.numbers[name] for name in data.bags.names])  # by row
        self.stopping = Stopping(data, mixture.warmup_epochs)
        self.validation = self.sampler.draw(self.bags[data.validation], self.rng, is_training=False)
        self.loss_key = repr(self.tasks), repr(data.stats)

    def epoch(self, steps: int) -> list[tuple[np.ndarray, Draw, np.ndarray]]:
        """Return each step's rows, its draw from their bags, and the router's Gumbel noise."""
        rows = self.rng.permutation(self.data.train)
        draw = self.sampler.draw(self.bags[rows], self.rng, is_training=True)
        noise = self.rng.gumbel(size=(len(rows), self.experts))
        # The bags are dealt out by size, so that all steps are about as large and the models need little padding.
        rounds = self.rng.permuted(np.tile(np.arange(steps), (ceil(len(rows) / steps), 1)), axis=1)
        by_size = np.argsort(-draw.counts, kind="stable")
        parts = (by_size[rounds.ravel()[: len(rows)] == step] for step in range(steps))
        return [(rows[part], draw[part], noise[part]) for part in parts]


class BatchedTrainer:
    """This trains networks of one shape and recipe as `Trainer` would train each."""

    def __init__(
        self, models: Sequence[BagModel], data: Sequence[TrainingData], tasks: Sequence[Tasks], hardware: Hardware
    ) -> None:
        self.config, self.device = data[0].config, hardware.device
        self.network = BatchedMixture(models[0], instance_budget(self.config, hardware))
        experts = self.network.mixture.experts
        resident = ResidentBags.of([fit.bags for fit in data], hardware)
        self.sampler = Sampler(resident, self.config, len(experts) * len(experts[0].cls), experts[0].dropout.p)
        self.members = [_Member(*member, self.sampler) for member in zip(models, data, tasks, strict=True)]
        self.steps, self._steps_taken = self.config.steps(len(data[0].train)), 0

        # Each of these has a row for every member that still trains.
        self.weights = stacked_weights(models).to(self.device)
        self.average, self.best = self.weights.clone(), self.weights.clone()
        self.moments = [torch.zeros_like(self.weights), torch.zeros_like(self.weights)]  # Adam's
        self.centre = torch.stack([model.centre for model in models]).to(self.device)
        self.scale = torch.stack([model.scale for model in models]).to(self.device)

    def fit(self) -> list[History]:
        """Train, leave each model at its best epoch, and return the histories."""
        config, stoppings = self.config, [member.stopping for member in self.members]
        for epoch in range(config.epochs):
            gate = Gate.in_training(epoch, len(self.network.mixture.experts), self.network.mixture.config)
            decay = (1 + cos(pi * epoch / config.epochs)) / 2 if config.schedule == "cosine" else 1
            total = self.weights.new_zeros(len(self.members))
            for step in zip(*(member.epoch(self.steps) for member in self.members), strict=True):
                stop_if_cancelled()
                losses, gradient = self.gradient(step, gate)
                self._update(gradient, config.learning_rate * decay)
                total += losses
            results = zip(self.members, (total / self.steps).tolist(), *self._validate(), strict=True)
            is_best = [member.stopping.record(loss, held_out, usage) for member, loss, held_out, usage in results]
            self.best[is_best] = self.average[is_best]
            self._release_stopped()
            if not self.members:
                break
        return [stopping.history for stopping in stoppings]

    def gradient(self, step: Sequence[tuple[np.ndarray, Draw, np.ndarray]], gate: Gate) -> tuple[Tensor, Tensor]:
        """Return each model's loss in one step, and its gradient."""
        rows, draws, noises = zip(*step, strict=True)
        draw = Draw.stack(draws, max(map(len, rows)))
        blocks = self.sampler.blocks(draw, self.centre, self.scale, is_training=True)
        shares = self._padded([np.full(len(of_model), 1 / len(of_model)) for of_model in rows])  # M × B
        weights = self.weights.detach().requires_grad_()
        with torch.enable_grad():
            routed = self.network(weights, blocks, gate, self._padded(noises) if gate.noisy else 0.0)
            usage = (routed.chosen * shares[..., None]).sum(1, keepdim=True)
            balance = usage.shape[2] * (routed.probabilities * usage).sum(2)
            losses = self._task_losses(routed.logits, rows) + self.network.mixture.config.balance * balance
            of_models = (losses * shares).sum(1)
            return of_models.detach(), torch.autograd.grad(of_models.sum(), weights)[0]

    def _padded(self, arrays: Sequence[np.ndarray], fill: float = 0.0) -> Tensor:
        """Return the models' arrays, which have a row for each bag, as one on the device."""
        padded = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), fill, np.float32)
        for target, array in zip(padded, arrays, strict=True):
            target[: len(array)] = array
        return sent_to(self.device, torch.from_numpy(padded))

    def _task_losses(self, logits: Tensor, rows: Sequence[Sequence[int]]) -> Tensor:
        """Return the M × B losses. An empty place has no label, and so no loss."""
        members, losses, start = self.members, [], 0
        targets = self._padded([m.data.targets[of_m] for m, of_m in zip(members, rows, strict=True)], np.nan)
        for end, member in enumerate(members, 1):  # a fold's models come together, and share their loss function
            if end == len(members) or members[end].loss_key != member.loss_key:
                of_fold = logits[start:end].flatten(0, 1), targets[start:end].flatten(0, 1)
                losses.append(member.tasks.loss(*of_fold, member.data.stats, self.config.class_weights))
                start = end
        return torch.cat(losses).view(logits.shape[:2])

    def _update(self, gradient: Tensor, learning_rate: float) -> None:
        """Take one step of the optimiser, and move the average of the weights towards the result."""
        config, count = self.config, self.weights.new_full((), self._steps_taken)
        adam(
            params=[self.weights],
            grads=[gradient],
            exp_avgs=self.moments[:1],
            exp_avg_sqs=self.moments[1:],
            max_exp_avg_sqs=[],
            state_steps=[count],
            fused=True,
            decoupled_weight_decay=config.optimiser == "adamw",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=config.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        self._steps_taken += 1
        self.average.lerp_(self.weights, 1 / max(1, min(self._steps_taken, config.average_epochs * self.steps)))

    @torch.no_grad()
    def _validate(self) -> tuple[list[float], list[np.ndarray]]:
        """Return each averaged model's loss on its validation cases, and their expert weights."""
        rows = [member.data.validation for member in self.members]
        sizes = [len(of_model) for of_model in rows]
        draw = Draw.stack([member.validation for member in self.members], max(sizes))
        step_bags = 2 * ceil(max(len(member.data.train) for member in self.members) / self.steps)
        routed = []
        for start in range(0, max(sizes), step_bags):
            blocks = self.sampler.blocks(draw[:, start : start + step_bags], self.centre, self.scale, is_training=False)
            routed.append(self.network(self.average, blocks, Gate(self.network.mixture.config.top_k)))
        totals = self._task_losses(torch.cat([part.logits for part in routed], dim=1), rows).sum(1).cpu().numpy()
        expert_weights = torch.cat([part.expert_weights for part in routed], dim=1).cpu().numpy()
        return (totals / sizes).tolist(), [weights[:size] for weights, size in zip(expert_weights, sizes, strict=True)]

    def _release_stopped(self) -> None:
        """Hand the models that have stopped their best weights, and go on without them."""
        goes_on = [not member.stopping.is_over for member in self.members]
        if all(goes_on):
            return
        for member, best in zip(self.members, self.best, strict=True):
            if member.stopping.is_over:
                set_weights(member.model, best)
        self.members = [member for member in self.members if not member.stopping.is_over]
        self.weights, self.average, self.best = self.weights[goes_on], self.average[goes_on], self.best[goes_on]
        self.moments = [moment[goes_on] for moment in self.moments]
        self.centre, self.scale = self.centre[goes_on], self.scale[goes_on]
