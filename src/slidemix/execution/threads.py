"""Threads within one process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int = 1) -> Iterator[R]:
    """For work that waits on the disk or leaves Python's lock.

    Results come in order. Unlike `Executor.map`, it never holds more than `threads` that were not asked for yet.
    """
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[R]] = deque()
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy, SciPy and torch each keep idle threads spinning, so work that goes between them is many times slower
    unless only torch has any."""
    with threadpool_limits(1, "blas"):
        yield
