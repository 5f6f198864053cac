"""Elementwise arithmetic, comparisons and casts."""

from functools import partial, reduce

from clinfer.frontends.onnx.registry import operator
from clinfer.frontends.onnx.tensors import dtype_of
from clinfer.ir.value import Value, apply, where
from clinfer.nn import activations


def _unary(function: str, x: Value) -> Value:
    return apply(function, x)


def _binary(function: str, a: Value, b: Value) -> Value:
    return apply(function, a, b)


def _variadic(function: str, *inputs: Value) -> Value:
    return reduce(partial(apply, function), inputs)


for _name in ("Neg", "Abs", "Sqrt", "Exp", "Log", "Tanh", "Erf", "Sin", "Cos", "Floor", "Ceil", "Round"):
    operator(_name)(partial(_unary, _name.lower()))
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


@operator("Cast", since=6)
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.cast(dtype_of(to))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.cast(like.dtype)
