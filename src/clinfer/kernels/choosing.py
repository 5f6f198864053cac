"""Choosing a template's parameters: the candidate that was measured fastest on this device, or else the default."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from clinfer.kernels.launch import Choice, Launch
from clinfer.runtime.target import Target

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Parameters = TypeVar("Parameters", bound="DataclassInstance")


def tunable(
    kind: str,
    sizes: Sequence[int],
    candidates: Iterable[Parameters],
    emit: Callable[[Parameters], Launch],
    target: Target,
) -> Launch:
    """The first candidate is the default. Kernels of a kind share results if their sizes round to the same ones."""
    key = f"{kind} {'x'.join(str(_rounded(size)) for size in sizes)}"
    choice = Choice(key, {_name(each): partial(emit, each) for each in candidates})
    return replace(choice.candidates[choice.best(target.tuned.get(key, {}))](), choice=choice)


def _name(parameters: "DataclassInstance") -> str:
    return " ".join(f"{name}={setting}" for name, setting in asdict(parameters).items())


def _rounded(size: int) -> int:
    """To the nearest of 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    step = 1 << max(size.bit_length() - 2, 0)
    return step * math.floor(size / step + 0.5)
