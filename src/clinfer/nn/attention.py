"""The parts of attention. Queries, keys and values are [batch, heads, positions, size]."""

import math

from clinfer.errors import InputError
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT64
from clinfer.ir.expr import Size
from clinfer.ir.sizes import equal, show
from clinfer.ir.storage import converted
from clinfer.ir.value import Operand, Value, apply, iota, require_shape, where
from clinfer.ir.views import along_axis, narrow, pad_axis
from clinfer.nn import reductions


def split_heads(x: Value, heads: int) -> Value:
    """From [batch, positions, heads * size]."""
    if x.rank != 3 or heads < 1 or int(x.shape[2]) % heads:
        raise InputError(f"shape {show(x.shape)} is not [batch, positions, {heads} heads * size]")
    return x.reshape([*x.shape[:2], heads, int(x.shape[2]) // heads]).permute([0, 2, 1, 3])


def merge_heads(x: Value) -> Value:
    batch, heads, positions, size = x.shape
    return x.permute([0, 2, 1, 3]).reshape([batch, positions, heads * size])


def _grouped_product(a: Value, b: Value) -> Value:
    """The heads of `a` that share a head of `b` count as more rows, so that `b` is never repeated."""
    batch, heads, rows, depth = a.shape
    kv_heads = int(b.shape[1])
    if int(heads) % kv_heads or not equal(b.shape[0], batch):
        raise InputError(
            f"{show(a.shape[:2])} rows and heads of queries do not fit {show(b.shape[:2])} of keys or values"
        )
    product = build.matmul(a.reshape([batch, kv_heads, int(heads) // kv_heads * rows, depth]), b)
    return product.reshape([batch, heads, rows, b.shape[3]])


def scores(queries: Value, keys: Value, scale: float | None = None) -> Value:
    """[batch, heads, queries, keys], as float32 since masks reach beyond half precision."""
    product = _grouped_product(queries, keys.permute([0, 1, 3, 2])).cast(FLOAT32)
    return product * (scale or 1 / math.sqrt(int(queries.shape[3])))


def key_positions(length: Size) -> Value:
    return along_axis(iota(length), 3, 4)


def query_positions(length: Size, first: Operand) -> Value:
    return along_axis(iota(length), 2, 4) + first


def hide_unless(is_visible: Value, logits: Value) -> Value:
    return where(is_visible, logits, -math.inf)


def causal(logits: Value, past: Operand) -> Value:
    """Hides the keys after each query's own, where `past` keys come before the first query's."""
    return hide_unless(key_positions(logits.shape[3]) <= query_positions(logits.shape[2], past), logits)


def softmax(logits: Value, sink: Value | None = None) -> Value:
    """The softmax over the keys. A `sink` is the logit of one more key, whose probability is left out."""
    if sink is None:
        return reductions.softmax(logits, -1)
    top = apply("max", build.reduce("max", logits, [-1]), sink)
    powers = apply("exp", logits - top)
    return powers * (1 / (build.reduce("add", powers, [-1]) + apply("exp", sink - top)))


def attend(logits: Value, values: Value, sink: Value | None = None) -> Value:
    """The values' weighted means. A `sink` is the logit of one more key, whose value is 0."""
    return _grouped_product(softmax(logits, sink).cast(values.dtype), values)


def rotate(x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Rotates pairs of each head's first features by angles [batch or 1, positions, pairs].

    A pair is two neighbours if `interleaved`, and else lies half of the rotated features apart.
    """
    pairs, size = int(cos.shape[2]), int(x.shape[3])
    if 2 * pairs > size:
        raise InputError(f"{pairs} angles are too many for heads of size {size}")
    require_shape(sin, cos.shape, "the sines")
    cos, sin = (each.reshape([each.shape[0], 1, *each.shape[1:]]) for each in (cos, sin))
    if interleaved:
        a, b = (narrow(x, 3, start, pairs, 2) for start in (0, 1))
    else:
        a, b = (narrow(x, 3, start, pairs) for start in (0, pairs))
    halves = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        halves = [build.concat([each.reshape([*a.shape, 1]) for each in halves], 4).reshape([*x.shape[:3], 2 * pairs])]
    return build.concat([*halves, narrow(x, 3, 2 * pairs, size - 2 * pairs)], 3)


def extended_cache(past: Value | None, new: Value, starts: Value, length: Size) -> Value:
    """A new cache of `length` positions: each row's past up to its start [batch, 1, 1, 1], the new ones, and zeros."""
    batch, heads, count, size = new.shape
    offsets = along_axis(iota(length, INT64), 2, 4) - starts
    placed = build.gather(new, offsets.broadcast_to([batch, heads, length, size]), 2, clamps=True)
    earlier = 0 if past is None else where(offsets < 0, pad_axis(past, 2, 0, length - past.shape[2]), 0)
    cache = build.inline(where((offsets >= 0) & (offsets < count), placed, earlier), *filter(None, [past, new, starts]))
    return (converted(cache, FLOAT16) if cache.dtype == FLOAT16 else cache).copy()
