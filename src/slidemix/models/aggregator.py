"""The one interface of every aggregator."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt
from torch import Tensor, nn

from slidemix.models.bags import Bags


class Shape(BaseModel):
    """Sizes that aggregators read. The defaults are the papers'."""

    width: int = Field(512, gt=0, multiple_of=16)
    attention_width: PositiveInt = 256
    embedding_width: int = Field(64, ge=0)  # 0: ABMIL hands over its pooled instances as they are
    # ABMIL's last layer also sees each hidden unit's largest value in the bag. "auto": where bags are large.
    peaks: bool | Literal["auto"] = False
    rank: PositiveInt = 64


@dataclass(frozen=True)
class Pooled:
    embedding: Tensor  # B × width
    attention: Tensor | None = None  # ΣN, summing to 1 in each bag; given when scores are asked for
    expert_weights: Tensor | None = None  # B × A
    expert_attention: Tensor | None = None  # A × ΣN, NaN where an expert did not run
    kept: Any = None  # what the aggregator's own `losses` needs


class Aggregator(nn.Module, ABC):
    """Packed bags in, an embedding per bag out. Built as `cls(in_features, outputs, shape)`."""

    width: int
    order_free = True
    task_share = 1.0  # of the loss, where class-based extra losses take the rest
    warmup_epochs = 0  # no checkpoint is taken before these are over

    @abstractmethod
    def forward(self, bags: Bags, scores: bool = False) -> Pooled: ...

    def losses(self, pooled: Pooled, classes: Tensor | None) -> dict[str, Tensor]:
        """Named extra losses, one value per bag. `classes` is None unless the task is one classification."""
        return {}

    def auxiliary_modules(self) -> list[nn.Module]:
        """The parts that only `losses` trains."""
        return []

    def begin_epoch(self, epoch: int) -> None:
        """Follow a schedule."""

    def plan_step(self, micro_batches: Iterable[Bags]) -> Sequence[Any] | None:
        """What each micro-batch must know about the whole step, if anything. It returns as `Bags.plan`."""
        return None


@dataclass(frozen=True)
class Query:
    """The CLS vector, and the gate γ·s + β on its attention logits s. Gates hold one value or one per head."""

    vector: Tensor
    gamma: Tensor | None = None
    beta: Tensor | None = None
    tuned: bool = False

    def gate(self, logits: Tensor) -> Tensor:
        """`logits` has the heads first, if there are heads, and the instances last."""
        if self.gamma is not None:
            logits = logits * (self.gamma[:, None] if logits.ndim > 1 else self.gamma)
        return logits if self.beta is None else logits + self.beta[:, None]


class QueryAggregator(Aggregator):
    """An aggregator that pools with a query, which is what CLS-tuning tunes."""

    cls: Tensor
    heads = 1
    cls_attends_to_itself = False  # only then does β survive the softmax

    @abstractmethod
    def encode(self, bags: Bags) -> Bags:
        """All the work that does not depend on the query."""

    @abstractmethod
    def pool(self, encoded: Bags, query: Query, scores: bool) -> Pooled: ...

    def forward(self, bags: Bags, scores: bool = False) -> Pooled:
        return self.pool(self.encode(bags), Query(self.cls), scores)


def dense(in_features: int, out_features: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_features, out_features), nn.ReLU(inplace=True))


def scoring_vector(width: int) -> nn.Parameter:
    """A linear layer to one logit. It has no bias, which a softmax over instances would cancel."""
    return nn.Parameter(nn.Linear(width, 1).weight.detach()[0].clone())
