"""What commands print. Names come from model files, so nothing in them may act on the terminal."""

import itertools
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO, TypeVar

from rich.console import Console
from rich.table import Table
from rich.text import Text

from clinfer.errors import ContextError, Error, InputError
from clinfer.runtime.devices import Device

Piece = TypeVar("Piece")

# Control characters but for tabs and line feeds, and those that reorder the text around them.
_UNSAFE_IN_PROSE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), flush=True)


def write_prose(text: str, file: TextIO | None = None) -> None:
    """Shows a model's words at once. Unlike a name, they need tabs, wide spaces and zero-width joiners."""
    print(
        _UNSAFE_IN_PROSE.sub(lambda found: printable(found[0]), text.replace("\r", "")), end="", file=file, flush=True
    )


def after_progress_bars(reply: Iterator[Piece]) -> Iterator[Piece]:
    """The second token may need kernels of its own, whose progress bar would wipe out the line with the first."""
    if sys.stdout.isatty():
        yield from list(itertools.islice(reply, 2))
    yield from reply


def note(text: str) -> None:
    """A remark to the user that is no part of the output."""
    print(printable(text), file=sys.stderr)


def explain(failure: Error) -> str:
    advice = "; --context sets it, up to the model's own length" * isinstance(failure, ContextError)
    return " ".join(str(failure).split()) + advice


def piped_text() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as failure:
        raise InputError(f"standard input must be UTF-8, and byte {failure.start} is not") from failure


def note_ending(ending: str | None, max_tokens: int | None, context: int) -> None:
    """Says so if a reply was cut short."""
    if ending == "context":
        note(f"The reply ended because the context of {context} tokens is full.")
    elif ending == "max_tokens":
        note(f"The reply was cut at {max_tokens} tokens; --max-tokens allows more.")


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def finite(number: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return number if math.isfinite(number) else None


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def describe_device(device: Device) -> str:
    return f"{device.name} ({device.kind}, {device.platform})"
