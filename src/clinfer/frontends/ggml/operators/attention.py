"""Softmax and attention, on [batch, heads, positions, size]."""

import math

from clinfer.frontends.ggml.operators.shapes import repeated
from clinfer.frontends.ggml.registry import operator
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply, constant, where
from clinfer.ir.views import along_axis, narrow, replaced
from clinfer.nn import attention


def _bias(mask: Value, shape: tuple[Size, ...], max_bias: float) -> Value:
    """The mask without its padding rows, repeated where it does not broadcast, and scaled by ALiBi's slopes."""
    mask = narrow(mask, 2, 0, shape[2])
    mask = repeated(mask, [1 if own == 1 else wanted for own, wanted in zip(mask.shape, shape, strict=True)])
    if max_bias <= 0:
        return mask
    heads = int(shape[1])
    first = 1 << heads.bit_length() - 1  # so many take the whole steps, and the others fall between them
    steps = [head + 1 if head < first else head - first + 0.5 for head in range(heads)]
    return mask * along_axis(constant([2 ** (-max_bias * step / first) for step in steps], FLOAT32), 1, 4)


def _listed_rows(cache: Value, rows: Value) -> Value:
    """For each sequence, the positions that it lists [batch, 1, 1, keys] of a cache that all share."""
    batch, _, _, count = rows.shape
    positions = apply("max", rows, 0).reshape([batch, 1, count, 1])
    whole = cache.broadcast_to(replaced(cache.shape, 0, batch))
    return build.inline(build.gather(whole, positions.broadcast_to(replaced(whole.shape, 2, count)), 2), cache, rows)


@operator("SOFT_MAX")
def soft_max(
    x: Value, mask: Value | None = None, sinks: Value | None = None, *, scale: float, max_bias: float
) -> Value:
    logits = x * scale + _bias(mask, x.shape, max_bias) if mask else x * scale
    return attention.softmax(logits, sinks and along_axis(sinks, 1, 4))


@operator("DIAG_MASK_INF")
def causal_mask(x: Value, *, past: int) -> Value:
    return attention.causal(x, past)


@operator("FLASH_ATTN_EXT")
def flash_attention(
    queries: Value, keys: Value, values: Value, mask: Value | None = None, sinks: Value | None = None,
    rows: Value | None = None, *, scale: float, max_bias: float, softcap: float,
) -> Value:  # fmt: skip
    bias = mask and _bias(mask, (*queries.shape[:3], mask.shape[3]), max_bias)
    if rows and bias:
        rows = rows.reshape([rows.shape[2], 1, 1, rows.shape[3]])
        keys, values = _listed_rows(keys, rows), _listed_rows(values, rows)
        bias = attention.hide_unless(rows >= 0, bias)
    op = p.Attention(scale, softcap=softcap or None, skips_hidden=bool(bias))
    sees_nothing = bias and apply("equal", build.reduce("max", bias, [3]), -math.inf)
    if keys.shape[1] != values.shape[1]:
        keys, values = (_for_each_head(each, queries.shape[1]) for each in (keys, values))
    y = build.attention(queries, keys, values, op, bias=bias, sinks=sinks and sinks.reshape([sinks.size]))
    return (where(sees_nothing, 0, y) if sees_nothing else y).permute([0, 2, 1, 3])


def _for_each_head(x: Value, heads: Size) -> Value:
    index = axes_of(shape := replaced(x.shape, 1, heads))
    return x.reindex(shape, replaced(index, 1, index[1] // (heads // x.shape[1])))
