"""The forms in which operators take a tensor's contents: see `Sizes`, `Ints`, `Known` and `Ratios` in the registry."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from clinfer.errors import InputError
from clinfer.ir.dtypes import Array, computed_as
from clinfer.ir.expr import Size
from clinfer.ir.sizes import LEAST_SYMBOL, concrete
from clinfer.ir.value import Value

_LARGEST_WHOLE_FLOAT = 2**31


def numbers_of(array: Array, form: str) -> list[int | float]:
    """The contents, with integers wherever the form allows: those may vary between the runs of one plan."""
    numbers: list[Any] = array.ravel().tolist()
    if form == "ratios":
        return [part for number in numbers for part in ratio(number)]
    if form == "counter":  # raised, so that 0 and 1 need no plans of their own
        return [each + LEAST_SYMBOL for each in numbers]
    if form == "sizes":
        return [int(each) if each % 1 == 0 and abs(each) < _LARGEST_WHOLE_FLOAT else each for each in numbers]
    return numbers


def in_form(numbers: Sequence[Size | float], form: str, value: Value) -> Any:
    if form == "ratios":
        return list(zip(numbers[::2], numbers[1::2], strict=True))
    if form == "sizes":
        return list(numbers)
    fixed = [each if isinstance(each, float) else int(each) for each in numbers]
    return fixed if form == "ints" else np.array(fixed, computed_as(value.dtype)).reshape(concrete(value.shape))


def ratio(scale: float) -> tuple[int, int]:
    """The simple one that a float32 scale stands for: 0.7 times 10 is 7, though the float is a little less."""
    if not 0 < scale < np.inf:
        raise InputError("the scales must be positive")
    simple = Fraction(scale).limit_denominator(1000)
    return (simple if np.float32(simple) == np.float32(scale) else Fraction(scale)).as_integer_ratio()
