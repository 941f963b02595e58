"""A model's outputs for many cases."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from slidemix.features.bags import BagCache
from slidemix.hardware import Hardware
from slidemix.models.model import BagModel
from slidemix.training.batches import group_rows, micro_batches

PACKED_INSTANCES = 1024


@dataclass(frozen=True)
class Forward:
    logits: np.ndarray
    embeddings: np.ndarray
    expert_weights: np.ndarray  # n × A, with no columns for a lone aggregator


@torch.no_grad()
def forward_all(model: BagModel, cache: BagCache, rows: Sequence[int], hardware: Hardware) -> Forward:
    """Only bags large enough to go alone use half precision, so a case's result never depends on its neighbours."""
    model.eval()
    parts = []
    for bags in micro_batches(cache, group_rows(cache, rows, PACKED_INSTANCES), hardware.device):
        with hardware.autocast() if bags.lengths[0] > PACKED_INSTANCES else nullcontext():
            output = model(bags)
        weights = output.pooled.expert_weights
        parts.append(
            (output.logits, output.pooled.embedding, torch.empty(len(bags), 0) if weights is None else weights)
        )
    forward = Forward(*(torch.cat([each.float() for each in part]).cpu().numpy() for part in zip(*parts, strict=True)))
    overflowed = hardware.dtype == torch.float16 and not np.isfinite(forward.logits).all()
    return forward_all(model, cache, rows, Hardware(hardware.device)) if overflowed else forward
