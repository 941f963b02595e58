"""Messages and progress bars, on standard error. Set `console.quiet = True` for silence."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
from rich.text import Text

T = TypeVar("T")

LOG_EVERY_SECONDS = 30

# Markup is off because messages quote users' ids and labels.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


def _pace(task: Task) -> str:
    done = f"{task.completed:,.0f}/{task.total:,.0f} {task.fields['unit']}"
    if not task.completed or not task.elapsed:
        return done
    rate = task.completed / task.elapsed
    left = timedelta(seconds=round((task.remaining or 0) / rate))
    speed = f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each"
    return f"{done}, {speed}, {left} left"


class _PaceColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_pace(task))


def _new_bars() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        _PaceColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
    )


@contextmanager
def progress(description: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar. A log file gets a line now and then instead."""
    bars = _new_bars()
    if console.is_terminal:
        bars.start()
    task_id = bars.add_task(description, total=total, unit=unit)
    task = bars.tasks[-1]
    logged = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal logged
        bars.advance(task_id, amount)
        if not console.is_terminal and time.monotonic() - logged > LOG_EVERY_SECONDS:
            logged = time.monotonic()
            say(f"{description}: {_pace(task)}")

    try:
        yield advance
    finally:
        if console.is_terminal:
            bars.stop()


def counted(items: Collection[T], description: str, unit: str) -> Iterator[T]:
    """The items, under a bar."""
    with progress(description, len(items), unit) as advance:
        for item in items:
            yield item
            advance(1)
