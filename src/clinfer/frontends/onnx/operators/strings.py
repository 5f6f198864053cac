"""Operators on text, which stays on the host as arrays of Python strings."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.registry import operator
from clinfer.frontends.onnx.tensors import STRING
from clinfer.ir.dtypes import Array

_TURKIC_I = "i\N{LATIN SMALL LETTER DOTLESS I}", "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}I"


def texts_of(tensor: Any, host: Host) -> list[str]:
    if tensor.dtype != STRING:
        raise ModelError(f"it takes strings, not {tensor.dtype}")
    return list(host.read(tensor).ravel())


def _tensor(texts: Iterable[str], shape: Sequence[int]) -> Array:
    return np.array(list(texts), STRING).reshape(shape)


@operator("StringConcat")
def concat(x: Any, y: Any, *, host: Host) -> list[Any]:
    x, y = np.broadcast_arrays(host.read(x), host.read(y))
    return [_tensor(map(str.__add__, texts_of(x, host), texts_of(y, host)), x.shape)]


@operator("StringSplit")
def split(x: Any, *, delimiter: str = "", maxsplit: int = -1, host: Host) -> list[Any]:
    texts = texts_of(x, host) if delimiter else map(str.strip, texts_of(x, host))
    rows = [text.split(delimiter or None, maxsplit) if text else [] for text in texts]
    width = max(map(len, rows), default=0)
    padded = (part for row in rows for part in row + [""] * (width - len(row)))
    return [_tensor(padded, (*x.shape, width)), np.array(list(map(len, rows)), np.int64).reshape(x.shape)]


@operator("StringNormalizer")
def normalize(
    x: Any, *, case_change_action: str = "NONE", is_case_sensitive: int = 0, locale: str = "",
    stopwords: Sequence[str] = (), host: Host,
) -> list[Any]:  # fmt: skip
    if not x.shape or x.shape[:-1] not in ((), (1,)):
        raise InputError(f"the input has shape {list(x.shape)}, but must be a vector or a single row")
    is_turkic = locale[:2].lower() in ("tr", "az")  # whose dotted and dotless i are two letters, each with a capital
    lower, upper = (str.maketrans(*pair) if is_turkic else {} for pair in (_TURKIC_I[::-1], _TURKIC_I))
    changes: dict[str, Callable[[str], str]] = {
        "NONE": str,
        "LOWER": lambda text: text.translate(lower).lower(),
        "UPPER": lambda text: text.translate(upper).upper(),
    }
    compared = changes["NONE" if is_case_sensitive else "LOWER"]
    stops = set(map(compared, stopwords))
    kept = [changes[case_change_action](text) for text in texts_of(x, host) if compared(text) not in stops]
    return [_tensor(kept or [""], (*x.shape[:-1], -1))]


@operator("RegexFullMatch")
def full_match(x: Any, *, pattern: str, host: Host) -> list[Any]:
    matches = compiled(pattern).fullmatch
    return [np.array([bool(matches(text)) for text in texts_of(x, host)], bool).reshape(x.shape)]


@lru_cache(64)
def compiled(pattern: str, *, longest: bool = False) -> Any:
    import re2  # few models need it

    options = re2.Options()
    options.log_errors, options.never_capture, options.longest_match = False, True, longest
    try:
        return re2.compile(pattern, options)
    except re2.error as failure:
        raise ModelError(f"the pattern {pattern!r} is not valid: {failure}") from failure
