"""One model's fit as a piece of work that can be sent to another process, and the file that it leaves."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from slidemix.features.bags import Bag, BagCache, bag_name
from slidemix.files import atomically, stamp
from slidemix.hardware import Hardware, HardwareSettings
from slidemix.tasks.targets import Tasks
from slidemix.tasks.task import Fitted
from slidemix.training.blueprint import Blueprint
from slidemix.training.inference import forward_all
from slidemix.training.loop import Trainer
from slidemix.training.recipe import TrainingSettings

WEIGHTS = "model."

last_cache: list[BagCache] = []  # of this process's last job, since the next one reads the same bags


@dataclass(frozen=True)
class Base:
    """The trained weights that tuning starts from."""

    digest: str
    state: Callable[[], dict[str, Tensor]]


@dataclass(frozen=True)
class Job:
    path: Path
    blueprint: Blueprint
    settings: TrainingSettings
    hardware: HardwareSettings
    seed: int
    tasks: Tasks
    fitted: Sequence[Fitted]
    bags: Sequence[Bag]  # the training cases, then the validation cases, then the test cases
    targets: np.ndarray  # of the first two kinds only: the test labels never get here
    training_cases: int
    moments: tuple[np.ndarray, np.ndarray]  # the training instances' mean and spread
    base: Base | None = None

    @property
    def stamp(self) -> str:
        described = [self.blueprint, self.settings, *self.tasks, *self.fitted]
        data = list(map(bag_name, self.bags)), self.targets.tolist(), self.training_cases
        return stamp(
            [part.model_dump(exclude={"token_budget"}) for part in described],
            data,
            self.seed,
            self.hardware.precision,
            self.base and self.base.digest,
        )

    @property
    def is_done(self) -> bool:
        try:
            return read_record(self.path)["stamp"] == self.stamp
        except (OSError, SafetensorError):
            return False

    def __call__(self, cache_bytes: int) -> None:
        hardware = Hardware.choose(self.hardware)
        cache = BagCache(self.bags, cache_bytes, *last_cache)
        last_cache[:] = [cache]
        train, validation = range(self.training_cases), range(self.training_cases, len(self.targets))
        with torch.random.fork_rng(devices=[hardware.device] if hardware.device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            model = self.blueprint.build(self.base.state() if self.base else None)
            model.adapt_to(*map(torch.from_numpy, self.moments), standardise=self.settings.standardise)
            targets = torch.tensor(self.targets, dtype=torch.float32, device=hardware.device)
            rng = np.random.default_rng(self.seed)
            trainer = Trainer(
                model.to(hardware.device), cache, self.tasks, self.fitted, targets, self.settings, hardware, rng
            )
            history = trainer.fit(train, validation)
        test = forward_all(model, cache, range(len(self.targets), len(self.bags)), hardware)
        arrays = {
            "validation_logits": forward_all(model, cache, validation, hardware).logits,
            "validation_expert_weights": np.stack(history.expert_weights),
            "test_logits": test.logits,
            "test_embeddings": test.embeddings,
            "test_expert_weights": test.expert_weights,
        }
        record = {
            "stamp": self.stamp,
            "training_loss": history.training_loss,
            "validation_loss": history.validation_loss,
            "best_epoch": history.best_epoch,
            "parameters": model.count_parameters(),
        }
        tensors = {WEIGHTS + name: value.cpu().contiguous() for name, value in model.state_dict().items()}
        tensors |= {name: torch.from_numpy(array) for name, array in arrays.items()}
        with atomically(self.path) as partial:
            partial.write_bytes(save(tensors, {"record": json.dumps(record)}))


def read_record(path: Path) -> dict[str, Any]:
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["record"])


def read_array(path: Path, name: str) -> np.ndarray:
    with safe_open(path, "np") as file:
        return file.get_tensor(name)


def read_weights(path: Path) -> dict[str, Tensor]:
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(WEIGHTS)]  # noqa: SIM118  (not a dict)
        return {name.removeprefix(WEIGHTS): file.get_tensor(name) for name in names}
