"""Activation functions."""

from clinfer.frontends.onnx.registry import operator
from clinfer.ir.value import Value, apply, where
from clinfer.nn import activations as nn

operator("Relu")(nn.relu)
operator("Sigmoid")(nn.sigmoid)
operator("Softplus")(nn.softplus)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return nn.leaky_relu(x, alpha)


@operator("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Value:
    return nn.leaky_relu(x, slope)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return nn.hard_sigmoid(x, alpha, beta)


@operator("HardSwish")
def hard_swish(x: Value) -> Value:
    return x * nn.hard_sigmoid(x, 1 / 6, 0.5)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return nn.gelu_tanh(x) if approximate == "tanh" else nn.gelu(x)


@operator("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    return nn.clip(x, min, max)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1) -> Value:
    return where(x < 0, apply("expm1", x) * alpha, x)


@operator("Selu")
def selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return elu(x, alpha=alpha) * gamma
