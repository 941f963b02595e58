"""A whole model: feature scaling, an aggregator and a linear head."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from slidemix.features.batch import BagBatch, sent_to
from slidemix.models.aggregator import Aggregator, Pooled


@dataclass(frozen=True)
class Output:
    logits: Tensor  # B × outputs
    pooled: Pooled


class BagModel(nn.Module):
    """Call it on a list of N × D tensors and read `.logits`."""

    centre: Tensor
    scale: Tensor
    training_mean: Tensor  # what evidence is measured from, whether or not features are centred

    def __init__(self, aggregator: Aggregator, in_features: int, outputs: int) -> None:
        super().__init__()
        self.aggregator = aggregator
        self.head = nn.Linear(aggregator.width, outputs)
        self.inherits_scaling = False
        self.register_buffer("centre", torch.zeros(in_features))
        self.register_buffer("scale", torch.ones(in_features))
        self.register_buffer("training_mean", torch.zeros(in_features))

    def adapt_to(self, mean: Tensor, std: Tensor, *, standardise: bool) -> None:
        """Take the training features' statistics. A frozen base keeps the scaling that it learned under."""
        self.training_mean.copy_(mean)
        if standardise and not self.inherits_scaling:
            self.centre.copy_(mean)
            # A feature that barely varied in training must not explode when it does later.
            self.scale.copy_(1 / std.clamp(min=max(1e-2 * float(std.mean()), 1e-12)))

    def _scaled(self, bags: BagBatch) -> BagBatch:
        def scaled(x: Tensor) -> Tensor:
            device = x.device.type
            # Cast here once, and not again in every expert.
            dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.scale.dtype
            if bags.gains is None and x.is_cpu and not (self.centre.any() or (self.scale != 1).any()):
                return x.to(dtype)  # spares a copy of the bag
            scale = self.scale if bags.gains is None else self.scale * sent_to(x.device, bags.gains)
            is_per_bag = scale.ndim > 1 and len(bags) > 1
            return (x - self.centre).mul_(scale[bags.owners(x.device)] if is_per_bag else scale).to(dtype)

        return bags.map(scaled)

    def forward(self, bags: BagBatch | Sequence[Tensor], scores: bool = False) -> Output:
        pooled = self.aggregator(self._scaled(bags if isinstance(bags, BagBatch) else BagBatch.pack(bags)), scores)
        with torch.autocast(self.centre.device.type, enabled=False):
            return Output(self.head(pooled.embedding.to(self.centre.dtype)), pooled)

    def plan_step(self, micro_batches: Iterable[BagBatch]) -> Sequence[Any] | None:
        return self.aggregator.plan_step(map(self._scaled, micro_batches))

    def loss(self, output: Output, task_loss: Tensor, classes: Tensor | None = None) -> Tensor:
        """Per bag: the task's loss with the aggregator's own."""
        share = 1.0 if classes is None else self.aggregator.task_share
        return sum(self.aggregator.losses(output.pooled, classes).values(), share * task_loss)

    def count_parameters(self) -> dict[str, int]:
        return {
            "total": sum(p.numel() for p in self.parameters()),
            "trainable": sum(p.numel() for p in self.parameters() if p.requires_grad),
        }
