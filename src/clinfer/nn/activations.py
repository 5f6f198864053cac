"""Elementwise functions."""

import math

import numpy as np

from clinfer.ir import reference
from clinfer.ir.dtypes import FLOAT64, INT64, computed_as
from clinfer.ir.value import Operand, Value, apply, broadcast_shape, scalar, where

_HIGHEST_MULTIPLIED_POWER = 4


def relu(x: Value) -> Value:
    return apply("max", x, 0)


def leaky_relu(x: Value, slope: Operand) -> Value:
    return where(x < 0, x * slope, x)


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else apply("max", x, low)
    return x if high is None else apply("min", x, high)


def sigmoid(x: Value) -> Value:
    return 1 / (apply("exp", -x) + 1)


def silu(x: Value) -> Value:
    return x * sigmoid(x)


def hard_sigmoid(x: Value, slope: float, offset: float) -> Value:
    return clip(x * slope + offset, 0, 1)


def softplus(x: Value) -> Value:
    return relu(x) + apply("log1p", apply("exp", -apply("abs", x)))


def gelu(x: Value) -> Value:
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def gelu_tanh(x: Value) -> Value:
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    return x * sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))


def power(x: Value, exponent: Value) -> Value:
    known = reference.evaluate([exponent])[0] if exponent.is_constant else None
    if known is not None and known.size == 1 and known.item() in range(1, _HIGHEST_MULTIPLIED_POWER + 1):
        return math.prod([x] * (int(known.item()) - 1), start=x).broadcast_to(broadcast_shape(x.shape, exponent.shape))
    if x.dtype.kind == "f":
        real = x.dtype if exponent.dtype == x.dtype else computed_as(x.dtype)
        return apply("pow", x.cast(real), exponent.cast(real)).cast(x.dtype)
    if exponent.dtype.kind != "f" or (known is not None and (np.abs(known) < 2**31).all() and not (known % 1).any()):
        return _whole_power(x, exponent.cast(INT64) if exponent.dtype.kind == "f" else exponent)
    return apply("pow", x.cast(FLOAT64), exponent.cast(FLOAT64)).cast(x.dtype)


def _whole_power(x: Value, exponent: Value) -> Value:
    """By squaring. Outside 0 to 63 only parity counts: any base but 0, 1 and -1 overflows or gives a fraction."""
    bits = where((exponent >= 0) & (exponent < 64), exponent, (exponent & 1) + 62)
    result, square = scalar(1, x.dtype), x
    for place in range(6):
        result, square = where((bits & 2**place) > 0, result * square, result), square * square
    return where((exponent < 0) & ~apply("equal", apply("abs", x), 1), 0, result)
