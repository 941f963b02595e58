"""Threads within one process."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from threading import Event, Lock
from typing import TypeVar

import scipy.linalg  # noqa: F401  (so that its BLAS is among the libraries that are found)
import torch
from threadpoolctl import ThreadpoolController

from slidemix.core.execution.hardware import cores

T = TypeVar("T")
R = TypeVar("R")

MAX_SIDE_BY_SIDE = 4  # more would mostly wait for Python's lock, and each needs its memory

CANCELLED: ContextVar[Event] = ContextVar("cancelled")  # in a pool's thread: set once nobody waits for its result

_BLAS_LOCK, _BLAS_LIMIT = Lock(), ExitStack()
_blas_users = 0


def stop_if_cancelled() -> None:
    """End a piece of work whose pool has stopped. Long loops call this, since Ctrl-C reaches only the main thread."""
    if (cancelled := CANCELLED.get(None)) and cancelled.is_set():
        raise CancelledError


def lagging(items: Iterable[T], by: int) -> Iterator[T]:
    """Yield each item once `by` more have been taken from `items`."""
    held: deque[T] = deque()
    for item in items:
        held.append(item)
        if len(held) > by:
            yield held.popleft()
    yield from held


def ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int = 1, prepare: Callable[[], None] | None = None
) -> Iterator[R]:
    """Yield `function` of each item, computed ahead in threads, for work that waits on the disk or frees Python's lock.

    Results come in order. Unlike `Executor.map`, it never holds more than `threads` that were not asked for yet.
    Each thread first calls `prepare`.
    """
    pool = ThreadPoolExecutor(threads, initializer=prepare)
    try:
        for coming in lagging((pool.submit(function, item) for item in items), threads):
            yield coming.result()
    finally:
        pool.shutdown(cancel_futures=True)


def thread_count() -> int:
    """Return how many items `side_by_side` works on at once, which is no more than the cores that torch may use."""
    return min(torch.get_num_threads(), cores(), MAX_SIDE_BY_SIDE)


def side_by_side(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function` of each item, in order, from several threads that divide torch's cores among them.

    Sharing out each small operation instead makes the cores wait for each other, and for long if one is busy.
    """
    torch_threads, count = torch.get_num_threads(), thread_count()
    each = max(1, min(torch_threads, cores()) // count)

    def prepare() -> None:
        _limit_scikit_learn()
        torch.set_num_threads(each)

    try:
        with one_blas_thread():
            yield from ahead(function, items, count, prepare)
    finally:
        torch.set_num_threads(torch_threads)


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do the work on another thread while the block runs, and wait for it at the block's end."""
    with ThreadPoolExecutor(1, initializer=_limit_scikit_learn) as thread:
        done = thread.submit(work)
        yield
        done.result()


def _limit_scikit_learn() -> None:
    _libraries(len(sys.modules)).select(user_api="openmp").limit(limits=1)  # this holds only in the calling thread


@lru_cache(1)
def _libraries(modules: int) -> ThreadpoolController:
    """Return the native libraries. The search takes 10 ms, so it is repeated only once more `modules` are imported."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit NumPy's and SciPy's BLAS to one thread within this context.

    They and torch each keep idle threads spinning, which makes work that goes between them many times slower.
    The limit holds for the whole process, so the first thread to come sets it and the last to go lifts it.
    """
    global _blas_users
    with _BLAS_LOCK:
        if not _blas_users:
            _BLAS_LIMIT.enter_context(_libraries(len(sys.modules)).select(user_api="blas").limit(limits=1))
        _blas_users += 1
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _blas_users -= 1
            if not _blas_users:
                _BLAS_LIMIT.close()
