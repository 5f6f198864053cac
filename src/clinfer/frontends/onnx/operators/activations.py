"""Activation functions."""

from clinfer.errors import ModelError
from clinfer.frontends.onnx.registry import Known, operator
from clinfer.ir.dtypes import BOOL
from clinfer.ir.value import Value, full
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


@operator("Dropout", since=7)
def dropout(
    x: Value, ratio: Value | float | None = None, training_mode: Known | None = None, *, seed: int = 0
) -> list[Value]:
    if training_mode is not None and training_mode.any():
        raise ModelError("training mode is not supported")
    return [x, full(x.shape, True, BOOL)]
