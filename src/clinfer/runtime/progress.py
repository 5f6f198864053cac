"""A progress bar for the waits of a first run."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(steps: Iterable[T], description: str, total: int) -> Iterable[T]:
    """The steps, shown on a terminal's standard error as they pass, and nowhere else."""
    if total < 2 or not (sys.stderr and sys.stderr.isatty()):
        return steps
    from rich import console, progress

    return progress.track(steps, description, total, console=console.Console(stderr=True), transient=True)
