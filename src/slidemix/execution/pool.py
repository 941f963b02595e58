"""Running pieces of work side by side. Each piece writes its own file, so a lost worker loses one piece at most."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import loky
import torch

from slidemix import registry
from slidemix.errors import SlidemixError
from slidemix.execution.config import MachineConfig
from slidemix.execution.hardware import Hardware, cores
from slidemix.progress import console

T = TypeVar("T")

MOST_CPU_WORKERS = 8  # each holds its own torch, bags or encoder
PROCESS_BYTES = 2**30
DIED = (
    "A worker process died, most likely for lack of memory. Finished work is kept: "
    "run the same command again, with fewer --workers."
)


@dataclass(frozen=True)
class Pool:
    workers: int
    gpus: int
    config: MachineConfig

    @classmethod
    def choose(cls, config: MachineConfig, pieces: int, *, worth_starting: bool) -> "Pool":
        """One process per GPU or per core: separate processes use cores far better than threads do.

        `pieces` counts finished work too, so that a resumed run computes exactly as an unbroken one.
        """
        device = Hardware.choose(config).device
        gpus = torch.cuda.device_count() if device.type == "cuda" and device.index is None else 0
        automatic = min(cores(), MOST_CPU_WORKERS) if device.type == "cpu" else max(gpus, 1)
        workers = config.workers or (automatic if worth_starting else 1)
        return cls(max(1, min(workers, pieces)), gpus, config)

    @property
    def is_here(self) -> bool:
        return self.workers == 1 and not self.config.ray

    def map(self, work: Sequence[Callable[[], T]], piece_bytes: int = 0) -> Iterator[T]:
        """Results, as they come. A cluster sets `piece_bytes` of memory aside for each piece."""
        if self.is_here or not work:
            return (piece() for piece in work)
        if self.config.ray:
            return _on_ray(work, self.config, PROCESS_BYTES + piece_bytes)
        return self._in_processes(work)

    def _in_processes(self, work: Sequence[Callable[[], T]]) -> Iterator[T]:
        """They end with the work, and so give back their memory."""
        context = loky.backend.get_context()
        threads, gpus = max(1, cores() // self.workers), context.SimpleQueue()
        lifeline, held = context.Pipe(duplex=False)
        for worker in range(self.workers):
            gpus.put(worker % self.gpus if self.gpus else None)
        limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
        executor = loky.ProcessPoolExecutor(self.workers, initializer=_start, initargs=(gpus, lifeline), env=limits)
        assigned = registry.assignments()
        try:
            for done in as_completed([executor.submit(_in_worker, piece, threads, assigned) for piece in work]):
                yield done.result()
        except BrokenProcessPool as error:
            raise SlidemixError(DIED) from error
        finally:
            executor.shutdown(kill_workers=True)
            held.close()
            lifeline.close()


def _end_with_command(lifeline: Connection) -> None:
    """The system closes the other end however the command ends, even when it is killed."""
    with suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)


def _start(gpus: Any, lifeline: Connection) -> None:
    threading.Thread(target=_end_with_command, args=(lifeline,), daemon=True).start()
    gpus.put(gpu := gpus.get())  # back again, for a worker that replaces another
    if gpu is not None:
        torch.cuda.set_device(gpu)


def _in_worker(piece: Callable[[], T], threads: int, assigned: dict[str, dict[str, Any]]) -> T:
    registry.adopt(assigned)
    console.quiet = True
    torch.set_num_threads(threads)
    return piece()


def _on_ray(work: Sequence[Callable[[], T]], config: MachineConfig, piece_bytes: int) -> Iterator[T]:
    try:
        import ray
    except ImportError as error:
        raise SlidemixError("--ray needs Ray. Install slidemix with its extra: pip install '.[ray]'.") from error
    connected_here = not ray.is_initialized()
    try:
        if connected_here:
            ray.init(address=config.ray, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise SlidemixError(f"There is no Ray cluster at {config.ray}. Start one with `ray start --head`.") from error
    running: list[Any] = []
    try:
        needs = ray_needs([node["Resources"] for node in ray.nodes() if node["Alive"]], config.device, piece_bytes)
        remote: Any = ray.remote(max_calls=0, **needs)(_in_worker)
        waiting = list(reversed(work))
        while waiting or running:
            while waiting and len(running) < (config.workers or len(work)):
                running.append(remote.remote(waiting.pop(), needs["num_cpus"], registry.assignments()))
            [done], running = ray.wait(running)
            yield ray.get(done)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise SlidemixError(DIED) from error
    finally:
        for piece in running:
            ray.cancel(piece, force=True)
        if connected_here:
            ray.shutdown()


def ray_needs(nodes: Sequence[dict[str, float]], device: str, piece_bytes: int) -> dict[str, int]:
    """A GPU with its share of the cores, or else as many cores as go with the memory. Some node can always give it."""
    with_gpus = [node for node in nodes if node.get("GPU") and device != "cpu"]
    node = max(with_gpus or nodes, key=lambda node: (node.get("CPU", 0) > 0, node["memory"]))
    memory = int(min(piece_bytes, node["memory"]))
    pieces = node["GPU"] if with_gpus else node["memory"] // memory
    return {"num_gpus": int(bool(with_gpus)), "num_cpus": max(1, int(node.get("CPU", 0) // pieces)), "memory": memory}
