"""The device and the arithmetic that are fastest and safe on this machine."""

from dataclasses import dataclass, field

import loky
import torch

from slidemix.errors import SlidemixError
from slidemix.execution.config import MachineConfig


def cores() -> int:
    """The cores this process may use, which a scheduler or a container may limit."""
    return loky.cpu_count()


@dataclass(frozen=True)
class Hardware:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    dtype: torch.dtype = torch.float32

    @classmethod
    def choose(cls, config: MachineConfig) -> "Hardware":
        device = _device(config.device)
        if config.precision != "auto":
            return cls(device, getattr(torch, config.precision))
        return cls(device, torch.bfloat16 if _has_fast_bfloat16(device) else torch.float32)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> torch.autocast:
        reduced = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if reduced else None, enabled=reduced)


def _device(name: str) -> torch.device:
    best = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if name == "auto":
        return best
    present = ["cpu"]
    if best.type != "cpu":
        present += [best.type, *(f"{best.type}:{i}" for i in range(torch.accelerator.device_count()))]
    if name not in present:
        raise SlidemixError(f"There is no device {name!r} here. Use --device auto, {', '.join(present)}.")
    return torch.device(name)


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
