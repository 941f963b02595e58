"""A mixture of ABMIL experts over shared hidden units, in a few large products where there would be many small ones."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from slidemix.features.batch import BagBatch
from slidemix.models.aggregator import Pooled
from slidemix.models.aggregators.abmil import Abmil
from slidemix.models.mixture import Mixture


class FusedMixture(Mixture):
    """It runs every expert on every bag of a batch. Those not chosen have weight 0, so the function is the same."""

    def consult(self, bags: BagBatch, weights: Tensor, chosen: Tensor, scores: bool) -> Pooled:
        experts = list(self.experts)
        if scores or len(bags) == 1 or not isinstance(experts[0], Abmil):  # CLS-tuning wraps the experts
            return super().consult(bags, weights, chosen, scores)
        h, first = bags.x, experts[0]

        def branch(half: int) -> Tensor:
            weight = torch.cat([expert.keys.weight.chunk(2)[half] for expert in experts])
            return linear(h, weight, torch.cat([expert.keys.bias.chunk(2)[half] for expert in experts]))

        keys = first.dropout(branch(0).tanh_() * branch(1).sigmoid_())  # ΣN × A·K
        pooled = bags.attend(keys @ torch.block_diag(*(expert.cls for expert in experts)).T, h)  # B × A × H
        if first.peaks:
            pooled = torch.cat([pooled, bags.max(h)[:, None].expand_as(pooled)], dim=2)
        embeddings = torch.stack([own.embed(z) for own, z in zip(experts, pooled.unbind(1), strict=True)], dim=1)
        return Pooled(self.join(embeddings, weights), None, weights, kept={"consulted": []})
