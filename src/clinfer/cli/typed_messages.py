"""The messages and commands that a user types into `clinfer chat`, or pipes in."""

import contextlib
import importlib
import sys
from collections.abc import Iterator

from clinfer.cli.terminal import note, write_prose
from clinfer.errors import InputError

CLEAR = "/clear"
_QUOTES = '"""'
_HELP = (
    f"A line is a message. Paste several lines, or put them between {_QUOTES} and {_QUOTES}.",
    f"Ctrl-C ends a reply, {CLEAR} starts afresh, /help shows this, and Ctrl-D or /exit leaves.",
)


def messages() -> Iterator[str]:
    """Until the end of the input. The only command among them is `CLEAR`."""
    if is_interactive := sys.stdin.isatty():
        with contextlib.suppress(ImportError):  # it gives input() editing and a history, and takes a paste whole
            importlib.import_module("readline").parse_and_bind("set enable-bracketed-paste on")
        note(_HELP[-1])
    while True:
        try:
            message = _read(is_interactive)
        except EOFError:
            write_prose("\n" * is_interactive)
            return
        except UnicodeDecodeError as failure:
            raise InputError(f"standard input is not in the encoding {failure.encoding}") from failure
        except KeyboardInterrupt:  # it may have been meant for a reply that had just ended
            if not is_interactive:
                raise
            write_prose("\n")
            note("Ctrl-D or /exit leaves.")
            continue
        if message == "/exit":
            return
        if message in ("/help", "/?"):
            for line in _HELP:
                note(line)
        elif message:
            yield message


def _read(is_interactive: bool) -> str:
    first = input("> " * is_interactive).removeprefix("\ufeff").strip()
    if not first.startswith(_QUOTES):
        return first
    lines = [first.removeprefix(_QUOTES)]
    with contextlib.suppress(EOFError):
        while not lines[-1].rstrip().endswith(_QUOTES):
            lines.append(input(". " * is_interactive).removesuffix("\r"))
    return "\n".join(lines).rstrip().removesuffix(_QUOTES).strip("\n")
