import torch

from slidemix.extending import Aggregator, Pooled


class NormPooling(Aggregator):
    def __init__(self, in_features, outputs, shape):
        super().__init__()
        self.width = shape.width
        self.project = torch.nn.Linear(in_features, self.width)

    def forward(self, bags, scores=False):
        hidden = self.project(bags.x).relu()
        weights = bags.softmax(hidden.norm(dim=1))
        return Pooled(weights @ hidden, weights.sum(0) if scores else None)
