"""Checks on the arguments that are not arrays. Each error names its argument."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinfer.errors import InputError
from clinfer.ir.value import Value


def integer(name: str, given: Any, least: int | None = None) -> int:
    if not isinstance(given, (int, np.integer)) or (least is not None and given < least):
        raise InputError(f"{name} is {given!r}, but must be an integer" + f" of at least {least}" * (least is not None))
    return int(given)


def integers(name: str, given: Any, least: int) -> tuple[int, ...] | int:
    """A sequence of integers, or one that stands for all."""
    if not isinstance(given, Sequence) and not np.ndim(given):
        return integer(name, given, least)
    return tuple(integer(f"an element of {name}", each, least) for each in given)


def spread(name: str, given: tuple[int, ...] | int, count: int) -> tuple[int, ...]:
    if isinstance(given, tuple) and len(given) != count:
        raise InputError(f"{name} has {len(given)} elements, but {count} are needed")
    return given if isinstance(given, tuple) else (given,) * count


def require_one_type(**values: Value) -> None:
    (first, x), *others = values.items()
    if x.dtype.kind == "b":
        raise InputError(f"{first} has dtype bool, but must hold numbers")
    for name, other in others:
        if other.dtype != x.dtype:
            raise InputError(f"{name} has dtype {other.dtype}, but {first} has {x.dtype}")
