"""A progress bar for the waits of a first run."""

import math
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_PATIENCE = 1  # seconds; waits with less than this between them count as one
_began = _ended = -math.inf


def track(steps: Iterable[T], description: str, total: int) -> Iterable[T]:
    """The steps, shown on a terminal's standard error once the wait has grown long, and nowhere else."""
    return _shown(steps, description, total) if total and sys.stderr and sys.stderr.isatty() else steps


def _shown(steps: Iterable[T], description: str, total: int) -> Iterator[T]:
    from rich import console, progress

    global _began, _ended
    now = time.monotonic()
    _began = _began if now - _ended < _PATIENCE else now
    bar = progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    task, timer = bar.add_task(description, total=total), threading.Timer(_began + _PATIENCE - now, bar.start)
    timer.start()
    try:
        for step in steps:
            bar.advance(task)
            yield step
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
        _ended = time.monotonic()
