"""Running pieces of work side by side. Each piece writes its own file, so a lost worker loses one piece at most."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, TypeVar

import joblib
import torch

from slidemix.errors import SlidemixError
from slidemix.hardware import Hardware, HardwareSettings, cores
from slidemix.progress import console

T = TypeVar("T")

MOST_CPU_WORKERS = 8  # each holds its own torch, bags or encoder


class ExecutionSettings(HardwareSettings):
    ray: str | None = None


@dataclass(frozen=True)
class Pool:
    workers: int
    gpus: int
    ray: str | None

    @classmethod
    def choose(cls, settings: ExecutionSettings, pieces: int, *, worth_starting: bool) -> "Pool":
        """One process per GPU or per core: separate processes use cores far better than threads do.

        `pieces` counts finished work too, so that a resumed run computes exactly as an unbroken one.
        """
        device = Hardware.choose(settings).device
        gpus = torch.cuda.device_count() if device.type == "cuda" and device.index is None else 0
        automatic = min(cores(), MOST_CPU_WORKERS) if device.type == "cpu" else max(gpus, 1)
        workers = settings.workers or (automatic if worth_starting else 1)
        return cls(max(1, min(workers, pieces)), gpus, settings.ray)

    def map(self, work: Sequence[Callable[[], T]]) -> Iterator[T]:
        """Results, as they come."""
        if not work:
            return
        if self.ray:
            yield from _on_ray(work, self.ray)
        elif self.workers == 1:
            yield from (piece() for piece in work)
        else:
            threads = max(1, cores() // self.workers)
            parallel = joblib.Parallel(self.workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
            try:
                yield from parallel(
                    joblib.delayed(_in_worker)(piece, threads, i % self.gpus if self.gpus else None)
                    for i, piece in enumerate(work)
                )
            except BrokenProcessPool as error:
                raise SlidemixError(
                    "A worker process died, most likely for lack of memory. Finished work is kept: "
                    "run the same command again, with fewer --workers."
                ) from error


_own_gpu: list[int] = []


def _in_worker(piece: Callable[[], T], threads: int, gpu: int | None) -> T:
    console.quiet = True
    torch.set_num_threads(threads)
    if gpu is not None and not _own_gpu:  # a worker stays on the GPU of its first piece
        _own_gpu.append(gpu)
        torch.cuda.set_device(gpu)
    return piece()


def _on_ray(work: Sequence[Callable[[], T]], address: str) -> Iterator[T]:
    try:
        import ray
    except ImportError as error:
        raise SlidemixError("--ray needs Ray. Install slidemix with its extra: pip install '.[ray]'.") from error
    connected_here = not ray.is_initialized()
    try:
        if connected_here:
            ray.init(address=address, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise SlidemixError(f"There is no Ray cluster at {address}. Start one with `ray start --head`.") from error
    try:
        remote: Any = ray.remote(num_gpus=1 if ray.cluster_resources().get("GPU") else 0, max_calls=0)(_in_worker)
        waiting = [remote.remote(piece, 1, None) for piece in work]
        while waiting:
            done, waiting = ray.wait(waiting)
            try:
                yield ray.get(done[0])
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
    finally:
        if connected_here:
            ray.shutdown()
