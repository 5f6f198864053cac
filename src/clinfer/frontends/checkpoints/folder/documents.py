"""The JSON files of a folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.sources import mapped


def read_json(path: Path, *, is_needed: bool = True) -> dict[str, Any]:
    if not is_needed and not path.exists():
        return {}
    with interpreting(path):
        document = json.loads(mapped(path)[:])
    if not isinstance(document, dict):
        raise ModelError(f"'{path}' is damaged: it is not a JSON object")
    return document


@contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """Any entry of a document may be missing or of another type; this blames the file for it."""
    try:
        yield
    except KeyError as failure:
        raise ModelError(f"'{path}' lacks the entry {failure}") from failure
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RecursionError) as failure:
        raise ModelError(f"'{path}' is damaged: {failure}") from failure
