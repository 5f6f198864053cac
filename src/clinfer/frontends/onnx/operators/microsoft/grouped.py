"""Grouped-query attention over a cache, in which each row has a length of its own."""

import math
from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.microsoft.attention import pieces
from clinfer.frontends.onnx.operators.microsoft.packed import nibbles, unpacked
from clinfer.frontends.onnx.operators.microsoft.positions import rotated
from clinfer.frontends.onnx.registry import Sizes, operator
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT8, INT32, INT64
from clinfer.ir.expr import Size
from clinfer.ir.sizes import current, equal
from clinfer.ir.value import Value, apply, full, iota, require_shape, scalar, where
from clinfer.ir.views import along_axis, narrow, replaced
from clinfer.nn import attention as nn
from clinfer.nn.activations import clip, relu
from clinfer.nn.indexing import take
from clinfer.nn.quantized import to_codes
from clinfer.nn.reductions import rms_norm


@operator("GroupQueryAttention", domain=DOMAIN)
def group_query_attention(
    q: Value, k: Value | None, v: Value | None, past_key: Value | None, past_value: Value | None,
    last_keys: Value, total_length: Sizes, cos: Value | None = None, sin: Value | None = None,
    positions: Value | None = None, bias: Value | None = None, head_sink: Value | None = None,
    k_scale: Value | None = None, v_scale: Value | None = None,
    q_gain: Value | None = None, k_gain: Value | None = None, counts: Value | None = None,
    *, num_heads: int, kv_num_heads: int, scale: float = 0, softcap: float = 0, causal: int = 1,
    local_window_size: int = -1, do_rotary: int = 0, rotary_interleaved: int = 0, smooth_softmax: int = -1,
    qk_output: int = 0, sliding_window_cache: int = 0, k_quant_type: str = "NONE", v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0, qk_norm_epsilon: float = 1e-6, q_norm_epsilon: float = 0, k_norm_epsilon: float = 0,
) -> list[Value]:  # fmt: skip
    """A row's length is `last_keys` + 1, so a cache may be longer than what it holds."""
    if bool(k) != bool(v) or bool(past_key) != bool(past_value):
        raise ModelError("keys and values must come together, and so must their pasts")
    if (k_quant_type != "NONE", v_quant_type != "NONE") != (bool(k_scale), bool(v_scale)):
        raise ModelError("a quantised cache needs its scale, and no other takes one")
    window = None if local_window_size == -1 else local_window_size
    if (window is not None or sliding_window_cache) and (not causal or local_window_size < 1):
        raise ModelError("local_window_size must be positive, and needs causal attention")
    q, k, v = _heads(q, k, v, num_heads, kv_num_heads)
    q, k = _normed(q, q_gain, q_norm_epsilon or qk_norm_epsilon), _normed(k, k_gain, k_norm_epsilon or qk_norm_epsilon)
    (total,), (batch, _, length, _) = total_length, q.shape
    capacity, has_keys = past_key.shape[2] if past_key else 0, not equal(k.shape[2], 0)

    # Positions and rotations cost less to compute wherever they are needed than a launch does.
    lengths = list(filter(None, (last_keys, counts)))
    ends, starts = _extents(last_keys, counts, length, total, total if sliding_window_cache else capacity)
    own = nn.query_positions(length, starts)
    if do_rotary:
        if not cos or not sin:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        operands, at = (
            [q, k, *lengths, cos, sin, *filter(None, [positions])],
            apply("min", own, ends - 1) if counts else own,
        )
        at = at.reshape([batch, length])
        if positions and not counts and equal(length, total):  # a first prompt counts on from its first position
            positions = at + narrow(positions.reshape([positions.size]), 0, 0, 1)
        q = build.inline(rotated(q, positions or at, cos, sin, rotary_interleaved), *operands)
        k = build.inline(rotated(k, positions or at, cos, sin, rotary_interleaved), *operands) if has_keys else k
        q = q if length == 1 else q.copy()

    span, seen = total, apply("min", own + 1, ends) if causal else ends
    if sliding_window_cache and window:
        dropped = _evicted(starts, capacity, window)
        span, seen = capacity + length, seen - dropped
        bias = bias and _from(bias.broadcast_to([batch, *bias.shape[1:]]), dropped, span, 3)

    def updated(past: Value | None, new: Value, role: str) -> tuple[Value, Value]:
        """What the queries see, and the cache to keep."""
        if past:
            require_shape(past, replaced(new.shape, 2, capacity), role)
        if past and not has_keys:
            return narrow(past, 2, 0, min(total, capacity)), past
        if sliding_window_cache and window:
            staged = nn.extended_cache(past, new, build.inline(starts - dropped, *lengths), span)
            return staged, _from(staged, _evicted(ends, capacity, window) - dropped, capacity, 2)
        if past and isinstance(past.op, p.Input) and past.op.is_state and total <= capacity:
            cache = build.write(past, build.inline(own, *lengths), new, 2, drops=True)
        else:
            cache = nn.extended_cache(past, new, build.inline(starts, *lengths), max(total, capacity))
        return narrow(cache, 2, 0, total), cache

    keys, present_key = updated(past_key, _quantized(k, k_scale, past_key, kv_cache_bit_width), "past_key")
    values, present_value = updated(past_value, _quantized(v, v_scale, past_value, kv_cache_bit_width), "past_value")
    keys, values = _real(keys, k_scale, kv_cache_bit_width), _real(values, v_scale, kv_cache_bit_width)
    seen = build.inline(seen, *lengths)
    op = p.Attention(scale or int(q.shape[3]) ** -0.5, window, softcap or None)
    sinks = head_sink or (scalar(0, FLOAT32) if smooth_softmax == 1 else None)
    y = build.attention(q, keys, values, op, ends=seen.reshape([batch, seen.shape[2]]), bias=bias, sinks=sinks)
    results = [nn.merge_heads(Value(y.op, y.inputs, y.shape, q.dtype)), present_key, present_value]
    if qk_output:
        logits = build.attention_logits(op, nn.scores(q, keys.cast(q.dtype), op.scale), bias)
        places = nn.key_positions(keys.shape[2])
        is_seen = (places < seen) & (places >= seen - window) if window else places < seen
        shares = nn.softmax(nn.hide_unless(is_seen, logits), sinks and along_axis(sinks.cast(FLOAT32), 1, 4))
        results.append((where(is_seen, logits, 0) if qk_output == 1 else shares).cast(q.dtype))
    return results


@operator("SparseAttention", domain=DOMAIN)
def sparse_attention(
    q: Value, k: Value | None, v: Value | None, past_key: Value, past_value: Value, row_starts: Value, columns: Value,
    total_length: Sizes, lengths: Value, cos: Value | None = None, sin: Value | None = None,
    *, sparse_block_size: int, num_heads: int, **options: Any,
) -> list[Value]:  # fmt: skip
    """Heads take turns among some layouts, each a sparse matrix of the blocks that count. Here they become a bias."""
    (layouts, entries), blocks, length = columns.shape, row_starts.shape[1] - 1, q.shape[1]
    row_ends = narrow(row_starts, 1, 1, blocks).reshape([layouts, 1, blocks])
    rows = build.reduce("add", (row_ends <= along_axis(iota(entries, INT32), 1, 3)).cast(INT32), [2])
    places = rows.reshape(columns.shape) * blocks + relu(columns)  # padding falls in a row after the last
    hidden = full([layouts, (blocks + 1) * blocks], -math.inf, FLOAT32)
    grid = build.scatter(hidden, places, full(places.shape, 0, FLOAT32), 1)
    _, starts = _extents(lengths - 1, None, length, total_length[0], past_key.shape[2])
    query_blocks = nn.query_positions(length, starts) / sparse_block_size
    layout = apply("rem", along_axis(iota(num_heads), 1, 4), layouts)
    at = (layout * (blocks + 1) + query_blocks) * blocks + nn.key_positions(total_length[0]) / sparse_block_size
    bias = take(grid.reshape([grid.size]), at, 0, clamps=True)
    return group_query_attention(
        q, k, v, past_key, past_value, lengths - 1, total_length, cos, sin, None, bias, num_heads=num_heads, **options
    )


def _heads(q: Value, k: Value | None, v: Value | None, heads: int, kv_heads: int) -> tuple[Value, Value, Value]:
    """There may be no new keys, if another layer has put them in the cache."""
    if not k or not v:
        size = int(q.shape[-1]) // (heads + 2 * kv_heads)
        q, k, v = pieces(q, [heads * size, kv_heads * size, kv_heads * size], "the packed input")
    q, k, v = nn.split_heads(q, heads), nn.split_heads(k, kv_heads), nn.split_heads(v, kv_heads)
    shape = [q.shape[0], kv_heads, 0 if equal(k.shape[2], 0) else q.shape[2], q.shape[3]]
    require_shape(k, shape, "the key, split into heads,")
    require_shape(v, shape, "the value, split into heads,")
    return q, k, v


def _normed(x: Value, gain: Value | None, epsilon: float) -> Value:
    return (rms_norm(x.cast(FLOAT32), epsilon) * gain.cast(FLOAT32)).cast(x.dtype).copy() if gain else x


def _extents(last_keys: Value, counts: Value | None, length: Size, total: Size, capacity: Size) -> tuple[Value, Value]:
    """Where each row's keys end, and where its new ones start. Without `counts`, only a first prompt may be padded.

    A row that does not fit starts before the cache, so that it changes nothing there.
    """
    if total < length:
        raise InputError(f"total_sequence_length is {current(total)}, but there are {current(length)} new positions")
    ends = along_axis(last_keys, 0, 4).cast(INT64) + 1
    if counts:
        starts = ends - along_axis(counts, 0, 4).cast(INT64)
    else:
        starts = full(ends.shape, 0, INT64) if equal(length, total) else ends - length
    fits = (ends > 0) & (ends <= total) & (starts >= 0) & (starts <= capacity)
    message = "seqlens_k does not fit total_sequence_length, the new positions and the past"
    return build.require(ends, fits, message), build.require(where(fits, starts, -length), fits, message)


def _evicted(count: Value, capacity: Size, window: int) -> Value:
    """How many of so many positions a sliding cache has dropped. When full, it drops all that the window allows."""
    if capacity < window:
        raise InputError(f"a cache of {current(capacity)} positions cannot hold a window of {window}")
    step = capacity - window + 1
    return (relu(count - capacity) + (step - 1)) / step * step


def _from(x: Value, starts: Value, length: Size, axis: int) -> Value:
    places = along_axis(iota(length), axis, 4) + starts
    return build.gather(x, places.broadcast_to(replaced(x.shape, axis, length)), axis, clamps=True)


def _by_head(scale: Value, heads: Size) -> Value:
    return scale.reshape([] if scale.size == 1 else [heads, 1, scale.size // heads])


def _quantized(x: Value, scale: Value | None, past: Value | None, bits: int) -> Value:
    if not scale:
        return x
    steps = x.cast(FLOAT32) / _by_head(scale, x.shape[1])
    if bits == 4:
        return nibbles(clip(apply("round", steps), -8, 7) + 8)
    return to_codes(steps, None, past.dtype if past else INT8)


def _real(codes: Value, scale: Value | None, bits: int) -> Value:
    if not scale:
        return codes
    steps = unpacked(codes, 2 * codes.shape[3], 4).cast(FLOAT32) - 8 if bits == 4 else codes.cast(FLOAT32)
    return steps * _by_head(scale, codes.shape[1])
