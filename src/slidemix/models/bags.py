"""Bags of any lengths, packed into one matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Bags:
    """B bags as one ΣN × D matrix, `x`, built when first read: a remembered bag never needs it."""

    build: Callable[[], Tensor]
    lengths: tuple[int, ...]
    names: tuple[str, ...] | None = None  # by content, so that frozen parts can remember whole bags
    gains: Tensor | None = None  # B × D, on each bag's scaled features: feature dropout
    plan: Any = None  # this micro-batch's entry from `Aggregator.plan_step`

    @classmethod
    def pack(cls, bags: Sequence[Tensor], names: tuple[str, ...] | None = None) -> "Bags":
        if not bags or any(bag.ndim != 2 or not len(bag) for bag in bags):
            raise ValueError("Expected a list of N × D tensors, each with at least one row.")
        return cls(lambda: joined(bags), tuple(len(bag) for bag in bags), names)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def x(self) -> Tensor:
        return self.build()

    def split(self, rows: Tensor | None = None) -> tuple[Tensor, ...]:
        """Each bag's part of `rows`, by default of `x`."""
        rows = self.x if rows is None else rows
        return (rows,) if len(self) == 1 else rows.split(self.lengths)  # the gradient of a split is a copy

    def map(self, per_instance: Callable[[Tensor], Tensor]) -> "Bags":
        return replace(self, build=lambda: per_instance(self.x))

    def select(self, chosen: Sequence[int]) -> "Bags":
        if list(chosen) == list(range(len(self))):
            return replace(self, build=lambda: self.x, plan=None)

        def build() -> Tensor:
            parts = self.split()
            return joined([parts[i] for i in chosen])

        names = self.names and tuple(self.names[i] for i in chosen)
        return Bags(build, tuple(self.lengths[i] for i in chosen), names)

    def owners(self, device: torch.device) -> Tensor:
        """The bag of each row: ΣN."""
        return sent_to(device, torch.from_numpy(np.arange(len(self)).repeat(self.lengths)))

    def softmax(self, logits: Tensor) -> Tensor:
        """ΣN logits to B × ΣN weights. Each row sums to 1 over its own bag, so `weights @ h` pools."""
        if len(self) == 1:
            return precise(logits).softmax(0)[None]
        own = self.owners(logits.device) == torch.arange(len(self), device=logits.device)[:, None]
        return precise(logits).where(own, -torch.inf).softmax(dim=1)

    def max(self, rows: Tensor) -> Tensor:
        if len(self) == 1:
            return rows.amax(0, keepdim=True)
        owners = self.owners(rows.device)[:, None].expand_as(rows)
        return rows.new_full((len(self), rows.shape[1]), -torch.inf).scatter_reduce(0, owners, rows, "amax")

    def mean(self, rows: Tensor) -> Tensor:
        return self.softmax(rows.new_zeros(len(rows))).to(rows.dtype) @ rows


def precise(x: Tensor) -> Tensor:
    """In float32 at least: half precision is too coarse for a softmax over thousands of instances."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def sent_to(device: torch.device, x: Tensor) -> Tensor:
    """Without waiting, where that is safe: MPS could read `x` after it has been freed."""
    return x.to(device, non_blocking=device.type == "cuda")


def joined(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    with torch.autocast(parts[0].device.type, enabled=False):  # under bfloat16 it refuses stored float16
        return torch.cat(list(parts))
