"""The fused layers that onnxruntime's optimiser writes."""

from collections.abc import Sequence
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.onnx.operators.linear import gemm, matmul
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.windows import conv, max_pool
from clinfer.frontends.onnx.registry import operator
from clinfer.ir.expr import product
from clinfer.ir.value import Value, apply, require_shape, where
from clinfer.ir.views import move_axis, narrow
from clinfer.nn import activations as nn
from clinfer.nn.reductions import softmax


def _activate(x: Value, name: str, parameters: Sequence[float]) -> Value:
    match name, parameters:
        case "", []:
            return x
        case "Relu", []:
            return nn.relu(x)
        case "Sigmoid", []:
            return nn.sigmoid(x)
        case "Tanh", []:
            return apply("tanh", x)
        case "Softplus", []:
            return nn.softplus(x)
        case "Softsign", []:
            return x / (apply("abs", x) + 1)
        case "HardSwish", []:
            return x * nn.hard_sigmoid(x, 1 / 6, 0.5)
        case "LeakyRelu", [slope]:
            return nn.leaky_relu(x, slope)
        case "ThresholdedRelu", [threshold]:
            return where(x > threshold, x, 0)
        case "Elu", [alpha]:
            return where(x < 0, (apply("exp", x) - 1) * alpha, x)
        case "Selu", [alpha, gamma]:
            return _activate(x, "Elu", [alpha]) * gamma
        case "HardSigmoid", [slope, offset]:
            return nn.hard_sigmoid(x, slope, offset)
        case "ScaledTanh", [alpha, beta]:
            return apply("tanh", x * beta) * alpha
        case "ParametricSoftplus", [alpha, beta]:
            return nn.softplus(x * beta) * alpha
        case "Clip", [low, high]:
            return nn.clip(x, low, high)
    raise ModelError(f"the activation {name!r} with {len(parameters)} parameters is not supported")


@operator("FusedConv", domain=DOMAIN)
def fused_conv(
    x: Value, weights: Value, bias: Value | None = None, addend: Value | None = None,
    *, activation: str = "", activation_params: Sequence[float] = (), **attributes: Any,
) -> Value:  # fmt: skip
    y = conv(x, weights, bias, **attributes)
    return _activate(y + addend.broadcast_to(y.shape) if addend else y, activation, activation_params)


@operator("FusedGemm", domain=DOMAIN)
def fused_gemm(a: Value, b: Value, c: Value | None = None, *, activation: str = "", **attributes: Any) -> Value:
    names = ("activation_alpha", "activation_beta", "activation_gamma")
    parameters = [attributes.pop(name) for name in names if name in attributes]
    return _activate(gemm(a, b, c, **attributes), activation, parameters)


@operator("FusedMatMul", domain=DOMAIN)
@operator("TransposeMatMul", domain=DOMAIN)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, transposed: int, rows_first: int) -> Value:
        x = move_axis(x, 0, -2) if rows_first else x
        return move_axis(x, -1, -2) if transposed and x.rank > 1 else x

    y = matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


operator("Gelu", domain=DOMAIN)(nn.gelu)


def biased(x: Value, bias: Value | None) -> Value:
    if bias is None:
        return x
    require_shape(bias, x.shape[-1:], "the bias")
    return x + bias


@operator("BiasGelu", domain=DOMAIN)
def bias_gelu(x: Value, bias: Value) -> Value:
    return nn.gelu(biased(x, bias))


@operator("FastGelu", domain=DOMAIN)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return nn.gelu_tanh(biased(x, bias))


@operator("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * nn.sigmoid(x * alpha)


@operator("GemmFastGelu", domain=DOMAIN)
def gemm_fast_gelu(x: Value, weights: Value, bias: Value | None = None) -> Value:
    return fast_gelu(matmul(x, weights), bias)


@operator("BiasSplitGelu", domain=DOMAIN)
def bias_split_gelu(x: Value, bias: Value) -> Value:
    x, half = biased(x, bias), x.shape[-1] // 2
    return narrow(x, x.rank - 1, 0, half) * nn.gelu(narrow(x, x.rank - 1, half, half))


@operator("BiasAdd", domain=DOMAIN)
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return biased(x, bias) + skip


@operator("BiasSoftmax", domain=DOMAIN)
def bias_softmax(x: Value, bias: Value, *, is_inner_broadcast: int, axis: int = 1) -> Value:
    length = product(x.shape[x.axis(axis) :])
    rows = bias.size // length
    shape = [rows, x.size // bias.size, length] if is_inner_broadcast else [x.size // bias.size, rows, length]
    added = bias.reshape([rows, 1, length] if is_inner_broadcast else [rows, length])
    return softmax(x.reshape(shape) + added, 2).reshape(x.shape)


@operator("GatedAdd", domain=DOMAIN)
def gated_add(x: Value, y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    return x + y * (nn.sigmoid(matmul(gate, gate_weight)) if gate_weight else gate)


@operator("ScaledSiLU", domain=DOMAIN)
def scaled_silu(x: Value, scale: Value | None = None, *, alpha: float = 1) -> Value:
    return nn.silu(x * (scale.cast(x.dtype).reshape([]) if scale else alpha))


@operator("NhwcConv", domain=DOMAIN)
def channels_last_conv(x: Value, weights: Value, bias: Value | None = None, **attributes: Any) -> Value:
    return move_axis(conv(move_axis(x, -1, 1), move_axis(weights, -1, 1), bias, **attributes), 1, -1)


@operator("NhwcMaxPool", domain=DOMAIN)
def channels_last_max_pool(x: Value, **attributes: Any) -> Value:
    return move_axis(max_pool(move_axis(x, -1, 1), outputs=1, **attributes)[0], 1, -1)
