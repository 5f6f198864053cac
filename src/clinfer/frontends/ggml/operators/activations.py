"""Functions of one element, and the gated linear units."""

from collections.abc import Callable
from functools import partial

from clinfer.frontends.ggml.elements import round_half_away
from clinfer.frontends.ggml.registry import operator
from clinfer.ir.value import Value, apply, where
from clinfer.ir.views import narrow
from clinfer.nn import activations
from clinfer.nn.activations import clip, sigmoid


def _mapped(function: str, x: Value) -> Value:
    return apply(function, x)


_UNARY: dict[str, Callable[[Value], Value]] = {
    **{
        name.upper(): partial(_mapped, name)
        for name in ("abs", "neg", "sqrt", "log", "exp", "expm1", "sin", "cos", "tanh", "floor", "ceil")
    },
    "SQR": lambda x: x * x,
    "SGN": lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "STEP": lambda x: (x > 0).cast(x.dtype),
    "ROUND": round_half_away,
    "TRUNC": lambda x: where(x < 0, apply("ceil", x), apply("floor", x)),
    "RELU": activations.relu,
    "ELU": lambda x: where(x > 0, x, apply("expm1", x)),
    "SIGMOID": sigmoid,
    "SILU": lambda x: x * sigmoid(x),
    "SOFTPLUS": activations.softplus,
    "HARDSIGMOID": lambda x: activations.hard_sigmoid(x, 1 / 6, 0.5),
    "HARDSWISH": lambda x: x * activations.hard_sigmoid(x, 1 / 6, 0.5),
    "GELU": activations.gelu_tanh,
    "GELU_ERF": activations.gelu,
    "GELU_QUICK": lambda x: x * sigmoid(x * 1.702),
}
_GATES = {"REGLU": "RELU", "GEGLU": "GELU", "SWIGLU": "SILU", "GEGLU_ERF": "GELU_ERF", "GEGLU_QUICK": "GELU_QUICK"}


def _gate_and_up(a: Value, b: Value | None, is_swapped: int) -> tuple[Value, Value]:
    """With no second source, they are the halves of each row."""
    if b is not None:
        return a, b
    half = a.shape[3] // 2
    first, second = narrow(a, 3, 0, half), narrow(a, 3, half, half)
    return (second, first) if is_swapped else (first, second)


def _gated(activation: Callable[[Value], Value], a: Value, b: Value | None = None, *, is_swapped: int) -> Value:
    gate, up = _gate_and_up(a, b, is_swapped)
    return activation(gate) * up


for _name, _function in _UNARY.items():
    operator(_name)(_function)
for _name, _activation in _GATES.items():
    operator(_name)(partial(_gated, _UNARY[_activation]))


@operator("SWIGLU_OAI")
def swiglu_oai(a: Value, b: Value | None = None, *, is_swapped: int, alpha: float, limit: float) -> Value:
    gate, up = _gate_and_up(a, b, is_swapped)
    gate = clip(gate, None, limit)
    return gate * sigmoid(gate * alpha) * (clip(up, -limit, limit) + 1)


@operator("SWIGLU_CLAMP")
def swiglu_clamp(a: Value, b: Value | None = None, *, is_swapped: int, _alpha: float, limit: float) -> Value:
    gate, up = _gate_and_up(a, b, is_swapped)
    return _UNARY["SILU"](clip(gate, None, limit)) * clip(up, -limit, limit)


@operator("LEAKY_RELU")
def leaky_relu(x: Value, *, slope: float) -> Value:
    return activations.leaky_relu(x, slope)


@operator("XIELU")
def xielu(x: Value, *, alpha_n: float, alpha_p: float, beta: float, epsilon: float) -> Value:
    return where(x > 0, x * x * alpha_p, (apply("expm1", clip(x, None, epsilon)) - x) * alpha_n) + x * beta
