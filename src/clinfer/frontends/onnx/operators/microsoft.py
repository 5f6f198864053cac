"""The fused layers that onnxruntime's optimiser writes, in its com.microsoft domain."""

from collections.abc import Sequence
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.onnx import tensors
from clinfer.frontends.onnx.operators.linear import gemm, matmul
from clinfer.frontends.onnx.operators.windows import conv
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.value import Value, apply, full, iota, require_shape, where
from clinfer.ir.views import along_axis, move_axis
from clinfer.nn import activations as nn
from clinfer.nn.indexing import take
from clinfer.nn.reductions import mean, standardize

DOMAIN = "com.microsoft"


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


def _biased(x: Value, bias: Value | None) -> Value:
    if bias is None:
        return x
    require_shape(bias, x.shape[-1:], "the bias")
    return x + bias


@operator("BiasGelu", domain=DOMAIN)
def bias_gelu(x: Value, bias: Value) -> Value:
    return nn.gelu(_biased(x, bias))


@operator("FastGelu", domain=DOMAIN)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return nn.gelu_tanh(_biased(x, bias))


@operator("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * nn.sigmoid(x * alpha)


@operator("SimplifiedLayerNormalization")  # onnxruntime writes it into the standard domain
def simplified_layer_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide = x.cast(FLOAT32) if x.dtype.itemsize < 4 else x  # squares overflow half precision
    inverse_root = 1 / apply("sqrt", mean(wide * wide, range(x.axis(axis), x.rank)) + epsilon)
    return [(wide * inverse_root).cast(scale.dtype) * scale, inverse_root.cast(tensors.element_type(stash_type))]


@operator("SkipLayerNormalization", domain=DOMAIN)
def skip_layer_norm(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _biased(x + skip.broadcast_to(x.shape), bias)
    y, centre, inverse_deviation = standardize(total, [-1], epsilon)
    return [_biased(y * gamma, beta), centre.cast(FLOAT32), inverse_deviation.cast(FLOAT32), total]


@operator("SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_simplified_layer_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _biased(x + skip.broadcast_to(x.shape), bias)
    y, inverse_root = simplified_layer_norm(total, gamma, epsilon=epsilon)
    return [y, full(inverse_root.shape, 0, FLOAT32), inverse_root, total]


def look_up(table: Value, rows: Value) -> Value:
    """Unlike Gather, these operators do not count from the end."""
    return take(table, build.require(rows, rows >= 0, "an id or a position is negative"), 0)


@operator("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_norm(
    ids: Value, segment_ids: Value | None, words: Value, places: Value, segments: Value | None,
    gamma: Value, beta: Value, mask: Value | None = None, positions: Value | None = None,
    *, epsilon: float = 1e-12, mask_index_type: int = 1,
) -> list[Value]:  # fmt: skip
    if bool(segment_ids) != bool(segments):
        raise ModelError("segment_ids and segment_embedding must come together")
    if mask_index_type not in (0, 1):
        raise ModelError(f"mask_index_type {mask_index_type} is not supported")
    total = look_up(words, ids) + look_up(places, positions or along_axis(iota(ids.shape[1]), 1, 2))
    if segment_ids and segments:
        total = total + look_up(segments, segment_ids)
    return normalize_embeddings(total, gamma, beta, mask, epsilon)


def normalize_embeddings(total: Value, gamma: Value, beta: Value, mask: Value | None, epsilon: float) -> list[Value]:
    """The normalised sum of the embeddings, the number of unmasked tokens in each row, and the plain sum."""
    batch, length, _ = total.shape
    counts = full([batch], 0, INT32)
    if mask:
        require_shape(mask, [batch, length], "the mask")
        counts = build.reduce("add", apply("equal", mask, 1).cast(INT32), [1]).reshape([batch])
    return [_biased(standardize(total, [-1], epsilon)[0] * gamma, beta), counts, total]
