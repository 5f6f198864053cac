"""The scalar functions that `Map` applies and `Reduce` folds with, and what each means in NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clinfer.ir.dtypes import Array, DType, Number, highest, lowest


@dataclass(frozen=True)
class Function:
    reference: Callable[..., Array]
    kinds: str  # the NumPy kinds of element that it takes
    is_predicate: bool = False


def _divide(a: Array, b: Array) -> Array:
    """Integers truncate, and give 0 for a divisor of 0."""
    quotient: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return quotient


def _rotate(x: Array, places: Array) -> Array:
    width = 8 * x.dtype.itemsize
    return np.asarray(x << places % width | x >> -places % width)


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[x.dtype])(x))


_FLOAT, _NUMBER, _ANY = "f", "iuf", "biuf"

FUNCTIONS = {
    "add": Function(np.add, _NUMBER),
    "sub": Function(np.subtract, _NUMBER),
    "mul": Function(np.multiply, _NUMBER),
    "div": Function(_divide, _NUMBER),
    "neg": Function(np.negative, _NUMBER),
    "abs": Function(np.abs, _NUMBER),
    "max": Function(np.maximum, _ANY),
    "min": Function(np.minimum, _ANY),
    "pow": Function(np.power, _FLOAT),
    "sqrt": Function(np.sqrt, _FLOAT),
    "exp": Function(np.exp, _FLOAT),
    "log": Function(np.log, _FLOAT),
    "log1p": Function(np.log1p, _FLOAT),
    "tanh": Function(np.tanh, _FLOAT),
    "erf": Function(_erf, _FLOAT),
    "sin": Function(np.sin, _FLOAT),
    "cos": Function(np.cos, _FLOAT),
    "expm1": Function(np.expm1, _FLOAT),
    **{name: Function(getattr(np, name), _FLOAT) for name in ("tan", "sinh", "cosh")},
    **{name: Function(getattr(np, name), _FLOAT) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "atan2": Function(np.atan2, _FLOAT),
    "copysign": Function(np.copysign, _FLOAT),
    "rem": Function(np.fmod, _NUMBER),  # with the dividend's sign; 0 for an integer divisor of 0
    "shift_left": Function(np.left_shift, "iu"),  # by a count outside the width, either shifts all bits out
    "shift_right": Function(np.right_shift, "iu"),
    "rotate": Function(_rotate, "u"),  # to the left
    "floor": Function(np.floor, _FLOAT),
    "ceil": Function(np.ceil, _FLOAT),
    "round": Function(np.rint, _FLOAT),
    "equal": Function(np.equal, _ANY, is_predicate=True),
    "less": Function(np.less, _NUMBER, is_predicate=True),
    "less_equal": Function(np.less_equal, _NUMBER, is_predicate=True),
    "and": Function(np.bitwise_and, "biu"),
    "or": Function(np.bitwise_or, "biu"),
    "xor": Function(np.bitwise_xor, "biu"),
    "where": Function(np.where, _ANY),
}


def identity(function: str, dtype: DType) -> Number:
    """What a reduction over no elements gives."""
    return {"add": 0, "mul": 1, "max": lowest(dtype), "min": highest(dtype)}[function]
