"""Norms, with what comes before or after them."""

from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.onnx import tensors
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.microsoft.fused import biased
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.value import Value, apply, full, iota, require_shape
from clinfer.ir.views import along_axis, move_axis, replaced
from clinfer.nn import activations as nn
from clinfer.nn.indexing import take
from clinfer.nn.reductions import mean, rms_norm, standardize, standardize_groups


@operator("GroupNorm", domain=DOMAIN)
def group_norm(
    x: Value, gamma: Value, beta: Value, *, groups: int, activation: int, channels_last: int = 1, epsilon: float = 1e-5
) -> Value:
    first = move_axis(x, -1, 1) if channels_last else x
    y = standardize_groups(first, groups, epsilon)
    y = y * along_axis(gamma.cast(x.dtype), 1, x.rank) + along_axis(beta.cast(x.dtype), 1, x.rank)
    y = nn.silu(y) if activation else y
    return move_axis(y, 1, -1) if channels_last else y


@operator("SkipGroupNorm", domain=DOMAIN)
def skip_group_norm(
    x: Value, gamma: Value, beta: Value, skip: Value, bias: Value | None = None, *, channels_last: int = 1, **more: Any
) -> list[Value]:
    channels = 3 if channels_last else 1
    skip = skip if skip.rank == 4 else skip.reshape(replaced([skip.shape[0], 1, 1, 1], channels, skip.shape[1]))
    total = x + skip + along_axis(bias, channels, 4) if bias else x + skip
    return [group_norm(total, gamma, beta, channels_last=channels_last, **more), total]


@operator("GatedRMSNorm", domain=DOMAIN)
def gated_rms_norm(x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5) -> Value:
    heads = x.cast(FLOAT32).reshape([x.size // scale.size, scale.size])
    gated = {"silu": nn.silu, "swish": nn.silu, "sigmoid": nn.sigmoid}[activation](gate.cast(FLOAT32))
    return ((rms_norm(heads, epsilon) * scale.cast(FLOAT32)).reshape(x.shape) * gated).cast(x.dtype)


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
    total = biased(x + skip.broadcast_to(x.shape), bias)
    y, centre, inverse_deviation = standardize(total, [-1], epsilon)
    return [biased(y * gamma, beta), centre.cast(FLOAT32), inverse_deviation.cast(FLOAT32), total]


@operator("SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_simplified_layer_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = biased(x + skip.broadcast_to(x.shape), bias)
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
    return [biased(standardize(total, [-1], epsilon)[0] * gamma, beta), counts, total]
