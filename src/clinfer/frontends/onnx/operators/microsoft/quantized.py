"""The quantised layers that onnxruntime's quantiser writes."""

from collections.abc import Callable
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.onnx.operators import norms, windows
from clinfer.frontends.onnx.operators.linear import matmul
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.microsoft.norms import look_up, normalize_embeddings
from clinfer.frontends.onnx.operators.quantized import qlinear_conv, single
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32, UINT32, DType
from clinfer.ir.value import Value, iota, where
from clinfer.ir.views import along_axis, move_axis
from clinfer.nn import activations
from clinfer.nn import quantized as nn
from clinfer.nn.reductions import mean


def _real(codes: Value, scale: Value, zero: Value | None) -> Value:
    return nn.dequantize(codes, single(scale, "a scale"), zero and single(zero, "a zero point"))


def _codes(real: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    return nn.to_codes(real / single(scale, "the output's scale"), zero and single(zero, "its zero point"), dtype)


@operator("QEmbedLayerNormalization", domain=DOMAIN)
def quantized_embed_layer_norm(
    ids: Value, segment_ids: Value | None, words: Value, places: Value, segments: Value | None,
    gamma: Value, beta: Value, mask: Value | None,
    word_scale: Value, place_scale: Value, segment_scale: Value | None, gamma_scale: Value, beta_scale: Value,
    word_zero: Value, place_zero: Value, segment_zero: Value | None, gamma_zero: Value, beta_zero: Value,
    *, epsilon: float = 1e-12,
) -> list[Value]:  # fmt: skip
    total = _real(look_up(words, ids), word_scale, word_zero)
    total = total + _real(look_up(places, along_axis(iota(ids.shape[1]), 1, 2)), place_scale, place_zero)
    if segment_ids and segments and segment_scale:
        total = total + _real(look_up(segments, segment_ids), segment_scale, segment_zero)
    elif segment_ids or segments:
        raise ModelError("segment_ids, segment_embedding and its scale must come together")
    gamma, beta = _real(gamma, gamma_scale, gamma_zero), _real(beta, beta_scale, beta_zero)
    return normalize_embeddings(total, gamma, beta, mask, epsilon)[:2]


@operator("QGemm", domain=DOMAIN)
def quantized_gemm(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, c: Value | None = None,
    y_scale: Value | None = None, y_zero: Value | None = None, *, alpha: float = 1, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    a, b = a.permute([1, 0] if transA else [0, 1]), b.permute([1, 0] if transB else [0, 1])
    sums = nn.integer_product(a, single(a_zero, "a_zero_point"), b, b_zero)
    sums = sums + c.broadcast_to(sums.shape) if c else sums
    scale = single(a_scale, "a_scale") * b_scale * alpha
    if y_scale is None:
        return sums.cast(FLOAT32) * scale
    steps = sums.cast(FLOAT32) * (scale / single(y_scale, "y_scale"))
    return nn.to_codes(steps, y_zero and single(y_zero, "y_zero_point"), y_zero.dtype if y_zero else a.dtype)


def _register_unary(name: str, function: Callable[..., Value]) -> None:
    @operator(name, domain=DOMAIN)
    def unary(
        x: Value, scale: Value, zero: Value | None, y_scale: Value, y_zero: Value | None = None, **attributes: Any
    ) -> Value:
        return _codes(function(_real(x, scale, zero), **attributes), y_scale, y_zero, x.dtype)


def _register_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @operator(name, domain=DOMAIN)
    def binary(
        a: Value, a_scale: Value, a_zero: Value | None, b: Value, b_scale: Value, b_zero: Value | None,
        y_scale: Value, y_zero: Value | None = None,
    ) -> Value:  # fmt: skip
        return _codes(function(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), y_scale, y_zero, a.dtype)


def _average_pool(x: Value, *, channels_last: int = 0, **attributes: Any) -> Value:
    if channels_last:
        return move_axis(windows.average_pool(move_axis(x, -1, 1), **attributes), 1, -1)
    return windows.average_pool(x, **attributes)


def _global_average_pool(x: Value, *, channels_last: int = 0) -> Value:
    return mean(x, range(1, x.rank - 1) if channels_last else range(2, x.rank))


def _softmax(x: Value, *, opset: int, axis: int = -1) -> Value:
    return (norms.softmax if opset >= 13 else norms.softmax_flattened)(x, axis=axis)


_register_unary("QLinearSigmoid", activations.sigmoid)
_register_unary("QLinearLeakyRelu", lambda x, *, alpha=0.01: activations.leaky_relu(x, alpha))
_register_unary("QLinearAveragePool", _average_pool)
_register_unary("QLinearGlobalAveragePool", _global_average_pool)
_register_unary("QLinearSoftmax", _softmax)
_register_binary("QLinearAdd", Value.__add__)
_register_binary("QLinearMul", Value.__mul__)


@operator("QLinearConv", domain=DOMAIN)
def qlinear_conv_in_any_layout(x: Value, *others: Any, channels_last: int = 0, **attributes: Any) -> Value:
    if channels_last:
        return move_axis(qlinear_conv(move_axis(x, -1, 1), *others, **attributes), 1, -1)
    return qlinear_conv(x, *others, **attributes)


@operator("MatMulInteger16", domain=DOMAIN)
def matmul_of_shorts(a: Value, b: Value) -> Value:
    return matmul(a.cast(INT32), b.cast(INT32)).cast(UINT32 if a.dtype.kind == b.dtype.kind == "u" else INT32)


@operator("QLinearConcat", domain=DOMAIN)
def qlinear_concat(y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    pieces = [_real(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return _codes(build.concat(pieces, axis), y_scale, y_zero, y_zero.dtype)


@operator("QLinearWhere", domain=DOMAIN)
def qlinear_where(
    condition: Value, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value,
    y_scale: Value, y_zero: Value,
) -> Value:  # fmt: skip
    return _codes(where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), y_scale, y_zero, a.dtype)
