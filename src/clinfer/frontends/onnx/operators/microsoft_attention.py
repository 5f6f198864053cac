"""The attention operators of the com.microsoft domain."""

from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.operators.microsoft import DOMAIN, look_up
from clinfer.frontends.onnx.operators.quantized import matmul_integer_to_float
from clinfer.frontends.onnx.registry import Sizes, operator
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT64
from clinfer.ir.expr import Size
from clinfer.ir.sizes import current, equal, show
from clinfer.ir.value import Value, apply, full, iota, require_shape, scalar, where
from clinfer.ir.views import along_axis, narrow, replaced
from clinfer.nn import attention as nn


def _refuse(**features: object) -> None:
    for name, feature in features.items():
        if feature:
            raise ModelError(f"{name} is not supported")


def _pieces(x: Value, sizes: list[int], role: str) -> list[Value]:
    """The queries', keys' and values' parts of the last axis."""
    require_shape(x, [*x.shape[:-1], sum(sizes)], role)
    return [narrow(x, x.rank - 1, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


def _unmasked(mask: Value, logits: Value) -> Value:
    """Which keys count. A vector holds the end of each row's keys, and then perhaps their starts."""
    batch, _, queries, keys = logits.shape
    if mask.rank in (2, 3):
        require_shape(mask, [batch, keys] if mask.rank == 2 else [batch, queries, keys], "the mask")
        return mask.reshape([batch, 1, 1 if mask.rank == 2 else queries, keys]) > 0
    if mask.rank != 1 or not (equal(mask.size, batch) or equal(mask.size, 2 * batch)):
        raise InputError(f"a mask of shape {show(mask.shape)} is not supported for scores of {show(logits.shape)}")
    bounds, positions = mask.cast(INT64), nn.key_positions(keys)
    before_end = positions < along_axis(narrow(bounds, 0, 0, batch), 0, 4)
    if equal(mask.size, batch):
        return before_end
    return before_end & (positions >= along_axis(narrow(bounds, 0, batch, batch), 0, 4))


def _attend(
    q: Value, k: Value, v: Value, past: list[Value], mask: Value | None, bias: Value | None,
    *, scale: float = 0, unidirectional: int = 0, mask_filter_value: float = -10000,
) -> list[Value]:  # fmt: skip
    """The output, then the keys and the values, with their past."""
    if past:
        k, v = build.concat([past[0], k], 2), build.concat([past[1], v], 2)
    logits = nn.scores(q, k, scale)
    if bias:
        logits = logits + bias.cast(FLOAT32).broadcast_to(logits.shape)
    if mask:
        logits = where(_unmasked(mask, logits), logits, logits + mask_filter_value)
    if unidirectional and q.shape[2] != 1:
        logits = nn.causal(logits, past[0].shape[2] if past else 0)
    return [nn.merge_heads(nn.attend(logits, v)), k, v]


def _self_attention(
    projected: Value, mask: Value | None, past: Value | None, bias: Value | None, outputs: int,
    *, num_heads: int, qkv_hidden_sizes: list[int] | None = None, do_rotary: int = 0, rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0, **options: Any,
) -> list[Value]:  # fmt: skip
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    sizes = qkv_hidden_sizes or [int(projected.shape[-1]) // 3] * 3
    q, k, v = (nn.split_heads(each, num_heads) for each in _pieces(projected, sizes, "the projected input"))
    halves = []
    if past:
        require_shape(past, [2, *replaced(k.shape, 2, past.shape[-2])], "the past")
        halves = [narrow(past, 0, half, 1).reshape(past.shape[1:]) for half in (0, 1)]
    y, *present = _attend(q, k, v, halves, mask, bias, **options)
    return [y] if outputs < 2 else [y, build.concat([each.reshape([1, *each.shape]) for each in present], 0)]


@operator("Attention", domain=DOMAIN)
def attention(
    x: Value, weights: Value, bias: Value | None = None, mask: Value | None = None, past: Value | None = None,
    attention_bias: Value | None = None, past_sequence_length: Value | None = None, *, outputs: int, **options: Any,
) -> list[Value]:  # fmt: skip
    _refuse(past_sequence_length=past_sequence_length)
    return _self_attention(build.matmul(x, weights, bias), mask, past, attention_bias, outputs, **options)


@operator("QAttention", domain=DOMAIN)
def quantized_attention(
    x: Value, weights: Value, bias: Value, x_scale: Value, weights_scale: Value, mask: Value | None = None,
    x_zero: Value | None = None, weights_zero: Value | None = None, past: Value | None = None,
    *, outputs: int, **options: Any,
) -> list[Value]:  # fmt: skip
    projected = matmul_integer_to_float(x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    return _self_attention(projected, mask, past, None, outputs, **options)


def _unpacked(packed: Value, count: int) -> list[Value]:
    """[batch, positions, heads, count, size] as that many of [batch, positions, heads * size]."""
    batch, positions, heads, _, size = packed.shape
    require_shape(packed, replaced(packed.shape, 3, count), "the packed input")
    return [narrow(packed, 3, place, 1).reshape([batch, positions, heads * size]) for place in range(count)]


@operator("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    q: Value, k: Value | None = None, v: Value | None = None, bias: Value | None = None, mask: Value | None = None,
    attention_bias: Value | None = None, past_key: Value | None = None, past_value: Value | None = None,
    past_sequence_length: Value | None = None, cache_indirection: Value | None = None,
    *, num_heads: int, **options: Any,
) -> list[Value]:  # fmt: skip
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if q.rank == 5 and not k and not v:
        q, k, v = _unpacked(q, 3)
    elif k and k.rank == 5 and not v:
        k, v = _unpacked(k, 2)
    if not k or not v or bool(past_key) != bool(past_value):
        raise ModelError("keys and values must come together, and so must their pasts")
    if bias:
        value_size = int(v.shape[-1]) * (num_heads if v.rank == 4 else 1)
        biases = _pieces(bias, [int(q.shape[-1]), int(q.shape[-1]), value_size], "the bias")
        # Keys and values that come split into heads are a cache, which holds their bias already.
        q, k, v = (x if x.rank == 4 else x + own for x, own in zip((q, k, v), biases, strict=True))
    k, v = (x if x.rank == 4 else nn.split_heads(x, num_heads) for x in (k, v))
    past = [past_key, past_value] if past_key and past_value else []
    return _attend(nn.split_heads(q, num_heads), k, v, past, mask, attention_bias, **options)


def _rotate(x: Value, positions: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    return nn.rotate(x, look_up(cos, positions), look_up(sin, positions), interleaved=bool(interleaved))


@operator("RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(
    x: Value, positions: Value, cos: Value, sin: Value,
    *, interleaved: int = 0, num_heads: int = 0, rotary_embedding_dim: int = 0, scale: float = 1,
    is_packed_batching: int = 0,  # only allows more positions than the caches have, which needs nothing here
) -> Value:  # fmt: skip
    if scale != 1:
        raise ModelError(f"a scale of {scale} is not supported")
    if rotary_embedding_dim and x.rank == 3 and not num_heads:
        raise ModelError("rotary_embedding_dim needs num_heads")
    heads = x if x.rank == 4 else nn.split_heads(x, num_heads or int(x.shape[-1]) // (2 * int(cos.shape[-1])))
    batch, _, length, size = heads.shape
    require_shape(cos, [cos.shape[0], (rotary_embedding_dim or size) // 2], "cos_cache")
    if positions.rank < 2 and positions.size == 1:
        positions = along_axis(iota(length, positions.dtype), 1, 2) + positions
    else:
        require_shape(positions, [batch, length], "position_ids")
    y = _rotate(heads, positions, cos, sin, interleaved)
    return y if x.rank == 4 else nn.merge_heads(y)


@operator("GroupQueryAttention", domain=DOMAIN)
def group_query_attention(
    q: Value, k: Value | None, v: Value | None, past_key: Value | None, past_value: Value | None,
    last_keys: Value, total_length: Sizes, cos: Value | None = None, sin: Value | None = None,
    positions: Value | None = None, bias: Value | None = None, head_sink: Value | None = None,
    k_scale: Value | None = None, v_scale: Value | None = None,
    q_norm_weight: Value | None = None, k_norm_weight: Value | None = None, query_seqlens: Value | None = None,
    *, num_heads: int, kv_num_heads: int, scale: float = 0, softcap: float = 0, causal: int = 1,
    local_window_size: int = -1, do_rotary: int = 0, rotary_interleaved: int = 0, smooth_softmax: int = -1,
    qk_output: int = 0, sliding_window_cache: int = 0, k_quant_type: str = "NONE", v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0, qk_norm_epsilon: float = 1e-6,
) -> list[Value]:  # fmt: skip
    """Each row has a length of its own, `last_keys` + 1, so a cache may be longer than what it holds."""
    _refuse(
        k_scale=k_scale, v_scale=v_scale, k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE",
        kv_cache_bit_width=kv_cache_bit_width, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight,
        query_seqlens=query_seqlens, qk_output=qk_output, sliding_window_cache=sliding_window_cache,
    )  # fmt: skip
    if bool(k) != bool(v) or bool(past_key) != bool(past_value):
        raise ModelError("keys and values must come together, and so must their pasts")
    if not k or not v:
        size = int(q.shape[-1]) // (num_heads + 2 * kv_num_heads)
        q, k, v = _pieces(q, [num_heads * size, kv_num_heads * size, kv_num_heads * size], "the packed input")
    q, k, v = nn.split_heads(q, num_heads), nn.split_heads(k, kv_num_heads), nn.split_heads(v, kv_num_heads)
    (total,), (batch, _, length, _) = total_length, q.shape
    capacity = past_key.shape[2] if past_key else 0
    for name, new, past in (("key", k, past_key), ("value", v, past_value)):
        require_shape(new, [batch, kv_num_heads, length, q.shape[3]], f"the {name}, split into heads,")
        if past:
            require_shape(past, replaced(new.shape, 2, capacity), f"past_{name}")
    if local_window_size != -1 and (not causal or local_window_size < 1):
        raise ModelError("local_window_size must be positive, and needs causal attention")
    # Positions and rotations cost less to compute wherever they are needed than a launch does.
    operands = list(filter(None, (q, k, last_keys, cos, sin, positions)))
    ends, starts = _extents(last_keys.reshape([batch, 1, 1, 1]), length, total, capacity)
    own = nn.query_positions(length, starts)
    if do_rotary:
        if not cos or not sin:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        if positions and equal(length, total):  # a first prompt counts on from its first position
            positions = own.reshape([batch, length]) + narrow(positions.reshape([positions.size]), 0, 0, 1)
        positions = positions or own.reshape([batch, length])
        q, k = (build.inline(_rotate(x, positions, cos, sin, rotary_interleaved), *operands) for x in (q, k))
        q = q if length == 1 else q.copy()

    def updated(past: Value | None, new: Value) -> Value:
        if past and isinstance(past.op, p.Input) and past.op.is_state and total <= capacity:
            return build.write(past, build.inline(own, last_keys), new, 2, drops=True)
        return nn.extended_cache(past, new, build.inline(starts, last_keys), max(total, capacity))

    present = updated(past_key, k), updated(past_value, v)
    seen = build.inline(apply("min", own + 1, ends) if causal else ends, last_keys)
    window = None if local_window_size == -1 else local_window_size
    y = build.attention(
        q, narrow(present[0], 2, 0, total), narrow(present[1], 2, 0, total),
        p.Attention(scale or int(q.shape[3]) ** -0.5, window, softcap or None),
        ends=seen.reshape([batch, seen.shape[2]]), bias=bias,
        sinks=head_sink or (scalar(0, FLOAT32) if smooth_softmax == 1 else None),
    )  # fmt: skip
    return [nn.merge_heads(Value(y.op, y.inputs, y.shape, q.dtype)), *present]


def _extents(last_keys: Value, length: Size, total: Size, capacity: Size) -> tuple[Value, Value]:
    """Where each row's keys end, and where its new ones start. Only a first prompt may be padded.

    A row that does not fit starts before the cache, so that it changes nothing there.
    """
    if total < length:
        raise InputError(f"total_sequence_length is {current(total)}, but there are {current(length)} new positions")
    ends = last_keys.cast(INT64) + 1
    starts = full(ends.shape, 0, INT64) if equal(length, total) else ends - length
    fits = (ends > 0) & (ends <= total) & (starts >= 0) & (starts <= capacity)
    message = "seqlens_k does not fit total_sequence_length, the new positions and the past"
    return build.require(ends, fits, message), build.require(where(fits, starts, -length), fits, message)
