"""The shape rules of the primitives that are neither elementwise nor views."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from clinfer.errors import InputError, ModelError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT64, computed_as
from clinfer.ir.expr import total
from clinfer.ir.formats import Format
from clinfer.ir.functions import FUNCTIONS
from clinfer.ir.sizes import equal, same_shape, show
from clinfer.ir.value import Value, apply, broadcast_shape, common_type, require_shape, where
from clinfer.ir.views import replaced, window_positions

# Wider concatenations become trees, since a kernel takes only so many arguments.
_WIDEST_CONCAT = 16


def concat(pieces: Sequence[Value], axis: int) -> Value:
    """A piece that adds nothing to the axis may have any other sizes, since a loop that never ran cannot know them."""
    dtype, rank, axis = common_type(pieces), pieces[0].rank, pieces[0].axis(axis)
    first, *_ = pieces = [piece for piece in pieces if piece.rank != rank or piece.shape[axis] != 0] or pieces[:1]
    for piece in pieces:
        if piece.rank != rank or not same_shape(replaced(piece.shape, axis, 0), replaced(first.shape, axis, 0)):
            raise InputError(f"cannot join shapes {show(first.shape)} and {show(piece.shape)} along axis {axis}")
    while len(pieces) > _WIDEST_CONCAT:
        pieces = [
            concat(pieces[start : start + _WIDEST_CONCAT], axis) for start in range(0, len(pieces), _WIDEST_CONCAT)
        ]
    if len(pieces) == 1:
        return pieces[0]
    return Value(p.Concat(axis), pieces, replaced(first.shape, axis, total(x.shape[axis] for x in pieces)), dtype)


def gather(data: Value, positions: Value, axis: int, *, clamps: bool = False) -> Value:
    return Value(p.Gather(_indexed_axis(data, positions, axis), clamps), [data, positions], positions.shape, data.dtype)


def write(target: Value, slots: Value, rows: Value, axis: int, *, drops: bool = False) -> Value:
    """The slots broadcast to the rows. Float32 rows may go into halves."""
    slots = slots.broadcast_to(rows.shape)
    op = p.Write(_indexed_axis(target, slots, axis), drops)
    if computed_as(rows.dtype) != computed_as(target.dtype):
        common_type([target, rows])
    return target if 0 in rows.shape else Value(op, [target, slots, rows], target.shape, target.dtype)


def inline(value: Value, *operands: Value) -> Value:
    return Value(p.Inline(), [value, *operands], value.shape, value.dtype)


def scatter(data: Value, positions: Value, updates: Value, axis: int, function: str | None = None) -> Value:
    op = p.Scatter(_indexed_axis(data, positions, axis), function)
    require_shape(updates, positions.shape, "the updates")
    dtype = common_type([data, updates])
    return data if 0 in updates.shape else parts(Value(op, [data, positions, updates], data.shape, dtype))[0]


def _indexed_axis(data: Value, positions: Value, axis: int) -> int:
    axis = data.axis(axis)
    if positions.dtype.kind not in "iu":
        raise ModelError(f"indices must be integers, not {positions.dtype}")
    others = zip(replaced(positions.shape, axis, 0), data.shape, strict=False)
    if positions.rank != data.rank or any(wanted > size for wanted, size in others):
        raise InputError(f"indices of shape {show(positions.shape)} do not fit data of shape {show(data.shape)}")
    if equal(data.shape[axis], 0) and not equal(positions.size, 0):
        raise InputError(f"cannot index the empty axis {axis} of shape {show(data.shape)}")
    return axis


def require(value: Value, condition: Value, message: str) -> Value:
    return Value(p.Require(message), [value, condition.broadcast_to(value.shape)], value.shape, value.dtype)


def parts(whole: Value) -> list[Value]:
    """The results of a standalone primitive."""
    results = [(whole.shape, whole.dtype)]
    if isinstance(whole.op, p.TopK):
        results.append((whole.shape, INT64))
    elif isinstance(whole.op, p.Recurrent):
        results.append((whole.inputs[3].shape, whole.dtype))
    elif isinstance(whole.op, p.LinearAttention):
        first, marks = whole.inputs[4:6]
        results.append(((*marks.shape, *first.shape[1:]), whole.dtype))
    return [Value(p.Part(number), [whole], *result) for number, result in enumerate(results)]


def reduce(function: str, x: Value, axes: Iterable[int]) -> Value:
    if x.dtype.kind not in FUNCTIONS[function].kinds:
        raise ModelError(f"a reduction by '{function}' is not defined for {x.dtype}")
    folded = tuple(axis for axis in sorted({x.axis(axis) for axis in axes}) if x.shape[axis] != 1)
    shape = [1 if axis in folded else size for axis, size in enumerate(x.shape)]
    return Value(p.Reduce(function, folded), [x], shape, x.dtype) if folded else x


def matmul(a: Value, b: Value, bias: Value | None = None, *, of_bytes: bool = False) -> Value:
    """The product of two matrices or stacks of them."""
    if min(a.rank, b.rank) < 2 or not equal(a.shape[-1], b.shape[-2]):
        raise InputError(f"cannot multiply matrices of shapes {show(a.shape)} and {show(b.shape)}")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    inputs = [a.broadcast_to(batch + a.shape[-2:])]
    if all(size == 1 for size in b.shape[:-2]):
        inputs.append(b.reshape(b.shape[-2:]))
    else:
        inputs.append(b.broadcast_to(batch + b.shape[-2:]))
    if bias is not None:
        require_shape(bias, b.shape[-1:], "the bias")
        inputs.append(bias)
    return Value(p.MatMul(of_bytes), inputs, (*batch, a.shape[-2], b.shape[-1]), common_type(inputs))


def dequantize(format: Format, floats: Value, words: Value) -> Value:
    return Value(p.Dequantize(format), [floats, words], [*words.shape[:-2], words.shape[-2] * format.length], FLOAT32)


def attention(
    queries: Value, keys: Value, values: Value, op: p.Attention,
    *, ends: Value | None = None, bias: Value | None = None, mask: Value | None = None, sinks: Value | None = None,
) -> Value:  # fmt: skip
    """The result is float32, as the inputs are computed."""
    inputs = [queries, keys, values]
    if any(each.rank != 4 for each in inputs) or int(queries.shape[1]) % int(keys.shape[1]):
        raise InputError(f"queries of shape {show(queries.shape)} do not fit keys of shape {show(keys.shape)}")
    require_shape(keys, (queries.shape[0], *keys.shape[1:3], queries.shape[3]), "the keys")
    require_shape(values, (*keys.shape[:3], values.shape[3]), "the values")
    assert (bias or not mask) and (ends or not op.window)
    batch, heads, count, _ = scores = (*queries.shape[:3], keys.shape[2])
    given = {"ends": (ends, (batch, count)), "bias": (bias, scores), "mask": (mask, scores), "sinks": (sinks, (heads,))}
    extras = {name: each.broadcast_to(shape) for name, (each, shape) in given.items() if each}
    op = replace(op, extras=tuple(extras))
    return Value(op, [*inputs, *extras.values()], (batch, heads, count, values.shape[3]), FLOAT32)


def linear_attention(
    queries: Value, keys: Value, values: Value, decays: Value, first: Value, marks: Value, rates: Value | None = None
) -> list[Value]:
    (batch, count, heads, value_size), (_, _, groups, key_size) = values.shape, keys.shape
    assert not int(heads) % int(groups)
    key_size, value_size = int(key_size), int(value_size)
    require_shape(queries, (batch, count, groups, key_size), "the queries")
    require_shape(first, (batch, heads, key_size, value_size), "the states")
    gates = [each.broadcast_to([batch, count, heads]) for each in (decays, rates) if each]
    inputs = [queries, keys.broadcast_to(queries.shape), values, gates[0], first, marks, *gates[1:]]
    return parts(Value(p.LinearAttention(), inputs, values.shape, FLOAT32))


def extras_of(attention: Value) -> dict[str, Value]:
    assert isinstance(attention.op, p.Attention)
    return dict(zip(attention.op.extras, attention.inputs[3:], strict=True))


def attention_logits(op: p.Attention, scores: Value, bias: Value | None = None, mask: Value | None = None) -> Value:
    """What attention makes of its scaled scores before the softmax, apart from hiding keys by their position."""
    logits = apply("tanh", scores / op.softcap) * op.softcap if op.softcap else scores
    if bias is None:
        return logits
    bias = bias.cast(FLOAT32)
    logits = where(mask, logits + bias, bias) if mask else logits + bias
    return where(apply("equal", bias, -math.inf), bias, logits) if op.skips_hidden else logits


def conv(x: Value, weights: Value, bias: Value | None, window: p.Window, groups: int = 1) -> Value:
    if x.rank != weights.rank or x.rank < 3:
        raise InputError(f"an input of shape {show(x.shape)} does not fit weights of shape {show(weights.shape)}")
    filters, channels = int(weights.shape[0]), int(weights.shape[1]) * groups
    if groups < 1 or filters % groups:
        raise ModelError(f"{filters} filters cannot be split into {groups} groups")
    if not equal(x.shape[1], channels):
        raise InputError(f"the input has {show(x.shape[1:2])[1:-1]} channels but the weights expect {channels}")
    require_shape(weights, (filters, channels // groups, *window.kernel), "the filter")
    inputs = [x.broadcast_to(replaced(x.shape, 1, channels)), weights]
    if bias is not None:
        require_shape(bias, [filters], "the bias")
        inputs.append(bias)
    return Value(
        p.Conv(window, groups), inputs, (x.shape[0], filters, *window_positions(x, window)), common_type(inputs)
    )
