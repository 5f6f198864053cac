"""Elementwise arithmetic."""

from functools import partial

from clinfer.frontends.ggml.operators.shapes import repeated
from clinfer.frontends.ggml.registry import operator
from clinfer.ir.value import Value, apply
from clinfer.nn.activations import clip


def _binary(function: str, a: Value, b: Value) -> Value:
    return apply(function, a, repeated(b, a.shape))


for _name in ("add", "sub", "mul", "div"):
    operator(_name.upper())(partial(_binary, _name))
operator("ADD1")(partial(_binary, "add"))


@operator("SCALE")
def scale(x: Value, *, factor: float, bias: float) -> Value:
    return x * factor + bias if bias else x * factor


@operator("CLAMP")
def clamp(x: Value, *, low: float, high: float) -> Value:
    return clip(clip(x, None, high), low, None)  # in this order, `low` wins if the two cross
