"""Keeping the encoder busy: while it computes one batch, the next is on its way and further ones are being decoded."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch

from slidemix.encoders.encoder import Encoder
from slidemix.encoders.runtimes.runtime import Pending
from slidemix.extraction.images import Images

T = TypeVar("T")

BATCHES_AHEAD = 2


@contextmanager
def read_ahead(images: Images, encoder: Encoder) -> Iterator[Iterator[np.ndarray]]:
    """Prepared batches in order. The first is ready on entry, and leaving waits for the readers."""
    with closing(_batches(images, encoder)) as batches:
        yield chain(list(islice(batches, 1)), batches)


def _batches(images: Images, encoder: Encoder) -> Generator[np.ndarray, None, None]:
    def read(index: int) -> np.ndarray | None:
        return encoder.prepare(image) if (image := images.read(index)) else None

    count, size = len(images), encoder.runtime.batch_size
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        started = ([pool.submit(read, i) for i in range(at, min(at + size, count))] for at in range(0, count, size))
        for batch in _lagging(started, BATCHES_AHEAD):
            if pictures := [picture for future in batch if (picture := future.result()) is not None]:
                yield np.stack(pictures)


def encoded(batches: Iterable[np.ndarray], encoder: Encoder) -> Iterator[np.ndarray]:
    pending: Iterator[Pending] = _lagging(map(encoder.submit, batches), 1)
    return (wait() for wait in pending)


def opened_ahead(openers: Iterable[AbstractContextManager[T]]) -> Generator[Callable[[], T], None, None]:
    """Each is entered on a thread while the one before is in use, and left when the next is asked for.

    What is yielded gives the entered value, or raises what entering raised.
    """
    stacks: deque[ExitStack] = deque()

    def start(opener: AbstractContextManager[T]) -> Future[T]:
        stacks.append(ExitStack())
        return pool.submit(stacks[-1].enter_context, opener)

    try:
        with ThreadPoolExecutor(1) as pool:
            for entering in _lagging(map(start, openers), 1):
                yield entering.result
                entering.exception()
                stacks.popleft().close()
    finally:
        for stack in stacks:
            stack.close()


def _lagging(items: Iterable[T], by: int) -> Iterator[T]:
    """Each item, once `by` more have been taken from `items`."""
    held: deque[T] = deque()
    for item in items:
        held.append(item)
        if len(held) > by:
            yield held.popleft()
    yield from held
