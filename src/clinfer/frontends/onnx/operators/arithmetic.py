"""Elementwise arithmetic, comparisons and casts."""

import math
from functools import partial, reduce

from clinfer.frontends.onnx.registry import operator
from clinfer.frontends.onnx.tensors import element_type
from clinfer.ir.dtypes import highest
from clinfer.ir.value import Value, apply, where
from clinfer.nn import activations, casts


def _unary(function: str, x: Value) -> Value:
    return apply(function, x)


def _binary(function: str, a: Value, b: Value) -> Value:
    return apply(function, a, b)


def _variadic(function: str, *inputs: Value) -> Value:
    return reduce(partial(apply, function), inputs)


for _name in ("Neg", "Abs", "Sqrt", "Exp", "Log", "Tanh", "Erf", "Sin", "Cos", "Floor", "Ceil", "Round"):
    operator(_name)(partial(_unary, _name.lower()))
for _name in ("Log1p", "Expm1", "Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"):
    operator(_name)(partial(_unary, _name.lower()))
for _name in ("And", "Or", "Xor"):
    operator("Bitwise" + _name)(partial(_binary, _name.lower()))
for _name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Equal", "Less"):
    operator(_name, since=7)(partial(_binary, _name.lower()))
for _name, _function in {"Max": "max", "Min": "min", "Sum": "add"}.items():
    operator(_name)(partial(_variadic, _function))


@operator("Mean")
def mean(*inputs: Value) -> Value:
    return _variadic("add", *inputs) / len(inputs)


@operator("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@operator("Pow", since=7)
def power(x: Value, exponent: Value) -> Value:
    return activations.power(x, exponent)


@operator("Not")
def logical_not(x: Value) -> Value:
    return ~x


@operator("Greater", since=7)
def greater(a: Value, b: Value) -> Value:
    return a > b


@operator("GreaterOrEqual")
def greater_or_equal(a: Value, b: Value) -> Value:
    return a >= b


@operator("LessOrEqual")
def less_or_equal(a: Value, b: Value) -> Value:
    return a <= b


@operator("IsNaN")
def is_nan(x: Value) -> Value:
    return ~apply("equal", x, x)


@operator("Where")
def choose(condition: Value, chosen: Value, otherwise: Value) -> Value:
    return where(condition, chosen, otherwise)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return (apply("equal", x, math.inf) & bool(detect_positive)) | (
        apply("equal", x, -math.inf) & bool(detect_negative)
    )


@operator("Sign")
def sign(x: Value) -> Value:
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    rest = apply("rem", a, b)
    if fmod or a.dtype.kind == "u":
        return rest
    floored = where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)
    return apply("copysign", floored, b) if a.dtype.kind == "f" else floored


@operator("BitShift")
def bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    return apply({"LEFT": "shift_left", "RIGHT": "shift_right"}[direction], x, count)


@operator("BitwiseNot")
def bitwise_not(x: Value) -> Value:
    return apply("xor", x, -1 if x.dtype.kind == "i" else highest(x.dtype))


@operator("Cast", since=6)
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return casts.cast(x, element_type(to), saturate=bool(saturate), round_mode=round_mode)


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return casts.cast(x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


@operator("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    return casts.bitcast(x, element_type(to))
