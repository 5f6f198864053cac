"""Elementwise functions."""

import math

from clinfer.ir import reference
from clinfer.ir.dtypes import FLOAT64
from clinfer.ir.value import Operand, Value, apply, broadcast_shape, where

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
    if exponent.is_constant and exponent.size == 1:
        number = reference.evaluate([exponent])[0].item()
        if number in range(1, _HIGHEST_MULTIPLIED_POWER + 1):
            return math.prod([x] * (int(number) - 1), start=x).broadcast_to(broadcast_shape(x.shape, exponent.shape))
    if x.dtype.kind == "f":
        return apply("pow", x, exponent.cast(x.dtype))
    real = apply("pow", x.cast(FLOAT64), exponent.cast(FLOAT64))
    return (real if exponent.dtype.kind == "f" else where(exponent < 0, real, apply("round", real))).cast(x.dtype)
