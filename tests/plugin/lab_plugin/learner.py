import numpy as np
import torch

from slidemix.extending import InstanceScores, Learner, Outputs


class NearestMean(Learner):
    """Calls a bag by the class whose mean feature is nearest to its own."""

    def fit(self, data):
        means, labels = data.bags.means[data.train], data.targets[data.train, 0, 0]
        self.centres = np.stack([means[labels == label].mean(0) for label in range(self.spec.outputs)])

    def logits(self, x):
        return x @ self.centres.T - (self.centres**2).sum(1) / 2

    def predict(self, bags):
        means = np.stack([x.float().mean(0).numpy() for x in bags.split()])
        return Outputs(self.logits(means), embeddings=means)

    def explain(self, bag):
        x = bag.x.float().numpy()
        return InstanceScores(attention=np.full(len(x), 1 / len(x)), evidence=self.logits(x) / len(x))

    def save(self):
        return {"centres": torch.from_numpy(self.centres)}

    def load(self, state):
        self.centres = state["centres"].numpy()
