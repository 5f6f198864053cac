"""How attention learns of positions: rotations, and biases by distance."""

import math

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.onnx.operators.microsoft import DOMAIN, refuse
from clinfer.frontends.onnx.operators.microsoft.norms import look_up
from clinfer.frontends.onnx.registry import Sizes, operator
from clinfer.ir import build
from clinfer.ir.dtypes import INT64
from clinfer.ir.value import Value, apply, constant, iota, require_shape, where
from clinfer.ir.views import along_axis, narrow, split_axis
from clinfer.nn import attention as nn
from clinfer.nn.activations import relu, sigmoid
from clinfer.nn.indexing import take


def rotated(x: Value, positions: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    return nn.rotate(x, look_up(cos, positions), look_up(sin, positions), interleaved=bool(interleaved))


@operator("RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(
    x: Value, positions: Value, cos: Value, sin: Value,
    *, interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0, scale: float = 1,
    is_packed_batching: int = 0,  # only allows more positions than the caches have, which needs nothing here
) -> Value:  # fmt: skip
    """As in onnxruntime, `scale` has no effect."""
    if rotary_embedding_dim and x.rank == 3 and not num_heads:
        raise ModelError("rotary_embedding_dim needs num_heads")
    heads = x if x.rank == 4 else nn.split_heads(x, num_heads or int(x.shape[-1]) // (2 * int(cos.shape[-1])))
    batch, _, length, size = heads.shape
    require_shape(cos, [cos.shape[0], (rotary_embedding_dim or size) // 2], "cos_cache")
    if positions.rank < 2 and positions.size == 1:
        positions = along_axis(iota(length, positions.dtype), 1, 2) + positions
    else:
        require_shape(positions, [batch, length], "position_ids")
    y = rotated(heads, positions, cos, sin, interleaved)
    return y if x.rank == 4 else nn.merge_heads(y)


@operator("MRotaryEmbedding", domain=DOMAIN)
def multimodal_rotary_embedding(
    x: Value, positions: Value, cos: Value, sin: Value, *, mrope_section: list[int], mrope_layout: int = 0,
    interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0, is_packed_batching: int = 0,
    scale: float = 1,
) -> Value:  # fmt: skip
    """Each pair of features turns by one of a token's three positions: in time, down and across."""
    pairs = np.arange(int(cos.shape[1]))
    if mrope_layout:
        streams = np.where(pairs < 3 * np.array(mrope_section)[pairs % 3], pairs % 3, 0)
    else:
        streams = np.repeat(range(3), mrope_section)
    own = take(positions.permute([1, 2, 0]), constant(streams, INT64), 2)
    flat = build.require(own, own >= 0, "a position is negative").reshape([own.size // pairs.size, pairs.size])
    cos, sin = (build.gather(each, flat, 0).reshape(own.shape) * scale for each in (cos, sin))
    heads = x if x.rank == 4 else nn.split_heads(x, num_heads or int(x.shape[-1]) // (2 * pairs.size))
    y = nn.rotate(heads, cos, sin, interleaved=bool(interleaved))
    return y if x.rank == 4 else nn.merge_heads(y)


@operator("GemmaRotaryEmbedding", domain=DOMAIN)
def gemma_rotary_embedding(angles: Value, q: Value, q_turned: Value, k: Value, k_turned: Value) -> list[Value]:
    cos, sin = (split_axis(apply(name, angles).cast(q.dtype), 1, 1, angles.shape[1]) for name in ("cos", "sin"))
    return [q * cos + q_turned * sin, k * cos + k_turned * sin]


@operator("RelativePositionBias", domain=DOMAIN)
def relative_position_bias(
    table: Value, query_length: Sizes, key_length: Sizes, *, max_distance: int, is_bidirectional: int = 0
) -> Value:
    """T5's. Near distances have a bucket each, and far ones share buckets that grow geometrically."""
    all_buckets, heads = map(int, table.shape)
    buckets = all_buckets // 2 if is_bidirectional else all_buckets
    exact, far = buckets // 2, np.arange(buckets // 2, max(max_distance, buckets) + 1, dtype=np.float32)
    shared = np.log(far / np.float32(exact)) / np.float32(math.log(max_distance / exact)) * np.float32(buckets - exact)
    bucket_of = constant([*range(exact), *np.minimum(exact + shared.astype(int), buckets - 1)], INT64)
    offsets = iota(key_length[0]) - along_axis(iota(query_length[0]), 0, 2)
    distances = apply("abs", offsets) if is_bidirectional else relu(-offsets)
    chosen = take(bucket_of, distances, 0, clamps=True)
    chosen = where(offsets > 0, chosen + buckets, chosen) if is_bidirectional else chosen
    # Whatever its shape says, the table lies head by head.
    return take(table.reshape([1, heads, all_buckets]), chosen, 2, clamps=True)


@operator("GatedRelativePositionBias", domain=DOMAIN)
def gated_relative_position_bias(
    q: Value, q_bias: Value, bias: Value, weights: Value, gate_bias: Value, gain: Value,
    token_offset: Value | None = None, *, num_heads: int,
) -> Value:  # fmt: skip
    refuse(token_offset=token_offset)
    projected = build.matmul(nn.split_heads(q + q_bias, num_heads), weights, gate_bias)
    half = projected.shape[3] // 2
    update, reset = (sigmoid(build.reduce("add", narrow(projected, 3, start, half), [3])) for start in (0, half))
    return (update * (reset * gain - 1) + 2) * bias
