"""A saved run, which needs nothing but its folder to predict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError

from slidemix.cohort.folds import Fold, Member
from slidemix.errors import SlidemixError
from slidemix.evaluation.familiarity import Familiarity
from slidemix.features.bags import CACHE_BYTES, Bag, BagCache, bag_size, moments
from slidemix.hardware import Hardware
from slidemix.models.model import BagModel
from slidemix.progress import progress
from slidemix.runs.panel import Answer, Panel
from slidemix.runs.record import Record, Seen
from slidemix.runs.results import Predictions
from slidemix.tasks.targets import Tasks
from slidemix.training.inference import forward_all
from slidemix.training.job import read_weights


def member_path(folder: Path, member: Member) -> Path:
    return folder / "models" / f"{member.name}.safetensors"


def familiarity_path(folder: Path, fold: Fold) -> Path:
    return folder / "models" / f"{fold.members[0].name.rpartition('-')[0]}-familiarity.safetensors"


@dataclass(frozen=True)
class Run(Predictions):
    record: Record

    @classmethod
    def load(cls, path: str | Path) -> "Run":
        path = Path(path).absolute()
        record = Record.load(path)
        for fold in record.folds:
            for file in [familiarity_path(path, fold), *(member_path(path, member) for member in fold.members)]:
                if not file.is_file():
                    raise SlidemixError(f"{file} is missing. Copy the whole run folder, or train the run again.")
        return cls(path, Tasks(record.tasks), record)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def model(self, member: Member) -> BagModel:
        """One trained network, in evaluation mode."""
        with torch.random.fork_rng(devices=[]):
            model = self.record.blueprint.build()
        try:
            model.load_state_dict(read_weights(member_path(self.path, member)))
        except SafetensorError as error:
            raise SlidemixError(f"{member_path(self.path, member)} is damaged. Copy or train it again.") from error
        return model.eval()

    def answer(self, fold: int, logits: Sequence[np.ndarray], means: np.ndarray) -> Answer:
        """A fold's answer, from its members' logits and the bags' mean features."""
        panel = Panel(self.tasks, self.record.fitted[fold])
        familiarity = Familiarity.load(familiarity_path(self.path, self.record.folds[fold]))
        return Answer(range(len(means)), panel.estimates(logits), panel.fitted, familiarity.strangeness(means))

    def bag(self, row: int) -> Bag:
        return [self.record.parts[file] for file in self.record.cases[row].files]

    def seen(self, folds: Sequence[Fold] | None = None) -> Seen:
        """Whom the models of these folds, or of all, were trained or stopped on."""
        rows = {row for fold in folds or self.record.folds for row in fold.pool}
        return Seen.of([self.record.cases[row] for row in rows], self.record.parts, [self.record.inherited])

    def answers(self, bags: Sequence[Bag], hardware: Hardware) -> list[Answer]:
        """Every fold's answer for new bags. All the models see one cacheful of bags before the next is read."""
        members = [member for fold in self.record.folds for member in fold.members]
        logits: dict[str, list[np.ndarray]] = {member.name: [] for member in members}
        cachefuls = np.cumsum([4 * self.record.features.width * bag_size(bag) for bag in bags]) // (CACHE_BYTES // 2)
        with progress("Predicting", len(members) * len(bags), "passes") as advance:
            for cacheful in np.unique(cachefuls):
                cache = BagCache([bags[row] for row in np.flatnonzero(cachefuls == cacheful).tolist()])
                for member in members:
                    model = self.model(member).to(hardware.device)
                    logits[member.name].append(forward_all(model, cache, range(len(cache.bags)), hardware).logits)
                    advance(len(cache.bags))
        means = moments(bags)[0]
        return [
            self.answer(number, [np.concatenate(logits[member.name]) for member in fold.members], means)
            for number, fold in enumerate(self.record.folds)
        ]
