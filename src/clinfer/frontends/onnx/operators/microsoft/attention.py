"""Attention as onnxruntime's optimiser fuses it."""

from typing import Any, NamedTuple

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.quantized import matmul_integer_to_float
from clinfer.frontends.onnx.registry import Sizes, operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT64
from clinfer.ir.expr import Size
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import current, equal, show
from clinfer.ir.value import Value, apply, constant, iota, require_shape, where
from clinfer.ir.views import along_axis, narrow, replaced
from clinfer.nn import attention as nn


def pieces(x: Value, sizes: list[int], role: str) -> list[Value]:
    """The queries', keys' and values' parts of the last axis."""
    require_shape(x, [*x.shape[:-1], sum(sizes)], role)
    return [narrow(x, x.rank - 1, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


def _unmasked(mask: Value, logits: Value) -> Value:
    """Which keys count. A vector holds the end of each row's keys, and then perhaps their starts."""
    batch, _, queries, keys = logits.shape
    if mask.rank == 4:  # a square for the longest sequence
        return narrow(narrow(mask, 3, 0, keys), 2, keys - queries, queries) > 0
    if mask.rank in (2, 3):
        require_shape(mask, [batch, keys] if mask.rank == 2 else [batch, queries, keys], "the mask")
        return mask.reshape([batch, 1, 1 if mask.rank == 2 else queries, keys]) > 0
    if mask.rank != 1 or not any(equal(mask.size, size) for size in (batch, 2 * batch, 3 * batch + 2)):
        raise InputError(f"a mask of shape {show(mask.shape)} is not supported for scores of {show(logits.shape)}")
    bounds, positions = mask.cast(INT64), nn.key_positions(keys)
    before_end = positions < along_axis(narrow(bounds, 0, 0, batch), 0, 4)
    if not equal(mask.size, 2 * batch):
        return before_end
    return before_end & (positions >= along_axis(narrow(bounds, 0, batch, batch), 0, 4))


class _Past(NamedTuple):
    """With a `length`, keys and values have room for the new ones. `beams` says whose row each position is in."""

    keys: Value
    values: Value
    length: Size | None = None
    beams: Value | None = None

    @property
    def used(self) -> Size:
        return self.keys.shape[2] if self.length is None else self.length

    def extended(self, past: Value, new: Value) -> tuple[Value, Value]:
        """What the queries see, and the cache to keep."""
        if self.length is None:
            return (joined := build.concat([past, new], 2)), joined
        if (total := self.length + new.shape[2]) > past.shape[2]:
            raise InputError(f"a cache of {current(past.shape[2])} positions cannot hold {current(total)}")
        cache = build.write(past, nn.query_positions(new.shape[2], self.length), new, 2, drops=True)
        if not self.beams:
            return narrow(cache, 2, 0, total), cache
        earlier, (batch, width, _) = narrow(cache, 2, 0, self.length), self.beams.shape
        rows = self.beams + along_axis(iota(batch, self.beams.dtype) * width, 0, 3)
        row, _, position, _ = axes_of(earlier.shape)
        rows = rows.reindex(earlier.shape, [row // width, row % width, position])
        return build.concat([build.gather(earlier, rows, 0), new], 2), cache


def _attend(
    q: Value, k: Value, v: Value, past: _Past | None, mask: Value | None, bias: Value | None,
    *, scale: float = 0, unidirectional: int = 0, mask_filter_value: float = -10000,
) -> list[Value]:  # fmt: skip
    """The output, then the keys and the values with their past, and the scores."""
    present = k, v
    if past:
        (k, v), present = zip(past.extended(past.keys, k), past.extended(past.values, v), strict=True)
    logits = nn.scores(q, k, scale)
    if bias:
        logits = logits + bias.cast(FLOAT32).broadcast_to(logits.shape)
    if mask and not (mask.rank == 2 and mask.shape[1] == 1):  # which treats all keys alike
        logits = where(_unmasked(mask, logits), logits, logits + mask_filter_value)
    if unidirectional and q.shape[2] != 1:
        logits = nn.causal(logits, past.used if past else 0)
    return [nn.merge_heads(nn.attend(logits, v)), *present, logits.cast(q.dtype)]


def _self_attention(
    projected: Value, mask: Value | None, stacked: Value | None, bias: Value | None, length: Sizes | None, outputs: int,
    *, num_heads: int, qkv_hidden_sizes: list[int] | None = None, do_rotary: int = 0, rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0, **options: Any,
) -> list[Value]:  # fmt: skip
    sizes = qkv_hidden_sizes or [int(projected.shape[-1]) // 3] * 3
    q, k, v = (nn.split_heads(each, num_heads) for each in pieces(projected, sizes, "the projected input"))
    past = None
    if stacked:
        require_shape(stacked, [2, *replaced(k.shape, 2, stacked.shape[-2])], "the past")
        keys, values = (narrow(stacked, 0, half, 1).reshape(stacked.shape[1:]) for half in (0, 1))
        past = _Past(keys, values, length[0] if length and past_present_share_buffer else None)
    if do_rotary:  # GPT-NeoX's
        pairs = (rotary_embedding_dim or int(q.shape[3])) // 2
        positions = along_axis(iota(q.shape[2]) + (past.used if past else 0), 1, 3).cast(FLOAT32)
        angles = positions * constant([10000 ** (-n / pairs) for n in range(pairs)], FLOAT32)
        cos, sin = (apply(name, angles).cast(q.dtype) for name in ("cos", "sin"))
        q, k = (nn.rotate(x, cos, sin, interleaved=False) for x in (q, k))
    y, *present, _ = _attend(q, k, v, past, mask, bias, **options)
    return [y] if outputs < 2 else [y, build.concat([each.reshape([1, *each.shape]) for each in present], 0)]


@operator("Attention", domain=DOMAIN)
def attention(
    x: Value, weights: Value, bias: Value | None = None, mask: Value | None = None, past: Value | None = None,
    attention_bias: Value | None = None, past_length: Sizes | None = None, *, outputs: int, **options: Any,
) -> list[Value]:  # fmt: skip
    return _self_attention(build.matmul(x, weights, bias), mask, past, attention_bias, past_length, outputs, **options)


@operator("QAttention", domain=DOMAIN)
def quantized_attention(
    x: Value, weights: Value, bias: Value, x_scale: Value, weights_scale: Value, mask: Value | None = None,
    x_zero: Value | None = None, weights_zero: Value | None = None, past: Value | None = None,
    *, outputs: int, **options: Any,
) -> list[Value]:  # fmt: skip
    projected = matmul_integer_to_float(x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    return _self_attention(projected, mask, past, None, None, outputs, **options)


def _unpacked(packed: Value, count: int) -> list[Value]:
    """[batch, positions, heads, count, size] as that many of [batch, positions, heads * size]."""
    batch, positions, heads, _, size = packed.shape
    require_shape(packed, replaced(packed.shape, 3, count), "the packed input")
    return [narrow(packed, 3, place, 1).reshape([batch, positions, heads * size]) for place in range(count)]


@operator("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    q: Value, k: Value | None = None, v: Value | None = None, bias: Value | None = None, mask: Value | None = None,
    attention_bias: Value | None = None, past_key: Value | None = None, past_value: Value | None = None,
    past_length: Sizes | None = None, beams: Value | None = None,
    *, num_heads: int, **options: Any,
) -> list[Value]:  # fmt: skip
    if q.rank == 5 and not k and not v:
        q, k, v = _unpacked(q, 3)
    elif k and k.rank == 5 and not v:
        k, v = _unpacked(k, 2)
    if not k or not v or bool(past_key) != bool(past_value):
        raise ModelError("keys and values must come together, and so must their pasts")
    if bias:
        value_size = int(v.shape[-1]) * (num_heads if v.rank == 4 else 1)
        biases = pieces(bias, [int(q.shape[-1]), int(q.shape[-1]), value_size], "the bias")
        # Keys and values that come split into heads are a cache, which holds their bias already.
        q, k, v = (x if x.rank == 4 else x + own for x, own in zip((q, k, v), biases, strict=True))
    k, v = (x if x.rank == 4 else nn.split_heads(x, num_heads) for x in (k, v))
    past = (
        _Past(past_key, past_value, past_length[0] if past_length else None, beams) if past_key and past_value else None
    )
    return _attend(nn.split_heads(q, num_heads), k, v, past, mask, attention_bias, **options)


@operator("DecoderMaskedMultiHeadAttention", domain=DOMAIN)
def decoder_attention(
    q: Value, k: Value | None = None, v: Value | None = None, mask: Value | None = None,
    attention_bias: Value | None = None, past_key: Value | None = None, past_value: Value | None = None,
    past_length: Sizes | None = None, beam_width: Value | None = None, beams: Value | None = None,
    bias: Value | None = None, *, past_present_share_buffer: int = 0, output_qk: int = 0, **options: Any,
) -> list[Value]:  # fmt: skip
    if not k:
        q, k, v = pieces(q, [int(q.shape[2]) // 3] * 3, "the packed input")
    past_length = past_length if past_present_share_buffer else None
    return multi_head_attention(
        q, k, v, bias, mask, attention_bias, past_key, past_value, past_length, beams, **options
    )
