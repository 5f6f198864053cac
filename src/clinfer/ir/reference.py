"""What each primitive means, in NumPy. It folds constants at load time, and the tests hold kernels to it."""

import math
from collections.abc import Iterable, Mapping
from functools import singledispatch
from itertools import product

import numpy as np

from clinfer.errors import InputError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT8, UINT8, Array, DType, Narrow, computed_as
from clinfer.ir.expr import evaluate as evaluate_index
from clinfer.ir.expr import stride
from clinfer.ir.functions import FUNCTIONS, identity
from clinfer.ir.graph import in_order
from clinfer.ir.sizes import concrete, current
from clinfer.ir.value import Value


def evaluate(outputs: Iterable[Value], feeds: Mapping[str, Array] | None = None) -> list[Array]:
    """The outputs for the present sizes. Half-precision values that were computed come as float32."""
    outputs = list(outputs)
    values = in_order(outputs)
    last_user = {each: value for value in values for each in value.inputs if each not in outputs}
    arrays: dict[Value, Array] = {}
    for value in values:
        if isinstance(value.op, p.Input):
            arrays[value] = (feeds or {})[value.op.name]
        else:
            arrays[value] = compute(value, [arrays[each] for each in value.inputs])
        for each in value.inputs:
            if last_user.get(each) is value:
                arrays.pop(each, None)
    return [arrays[output] for output in outputs]


def compute(value: Value, inputs: list[Array]) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(_compute(value.op, value, *inputs))


def _widen(*arrays: Array) -> list[Array]:
    return [array.astype(computed_as(array.dtype), copy=False) for array in arrays]


@singledispatch
def _compute(op: p.Primitive, value: Value, *inputs: Array) -> Array:
    raise NotImplementedError(op)


@_compute.register
def _constant(op: p.Constant, value: Value) -> Array:
    return op.array


@_compute.register
def _sizes(op: p.Sizes, value: Value) -> Array:
    return np.array(concrete(op.sizes)).astype(computed_as(value.dtype)).reshape(concrete(value.shape))


@_compute.register
def _iota(op: p.Iota, value: Value) -> Array:
    return np.arange(current(value.size)).astype(computed_as(value.dtype))


@_compute.register
def _map(op: p.Map, value: Value, *inputs: Array) -> Array:
    return FUNCTIONS[op.function].reference(*_widen(*inputs))


@_compute.register
def _cast(op: p.Cast, value: Value, x: Array) -> Array:
    return x.astype(computed_as(value.dtype) if isinstance(value.dtype, Narrow) else value.dtype)


@_compute.register
def _bitcast(op: p.Bitcast, value: Value, x: Array) -> Array:
    return x.view(value.dtype)


@_compute.register
def _reshape(op: p.Reshape, value: Value, x: Array) -> Array:
    return x.reshape(concrete(value.shape))


@_compute.register
def _copy(op: p.Copy, value: Value, x: Array) -> Array:
    return x


@_compute.register
def _words(op: p.Words, value: Value, x: Array) -> Array:
    return np.ascontiguousarray(x).view("<i4")


@_compute.register
def _dequantize(op: p.Dequantize, value: Value, floats: Array, words: Array) -> Array:
    return op.format.decode(floats, words)


@_compute.register
def _write(op: p.Write, value: Value, target: Array, slots: Array, rows: Array) -> Array:
    result = target.astype(computed_as(value.dtype) if isinstance(value.dtype, Narrow) else value.exact_type)
    is_kept = (slots >= 0) & (slots < target.shape[op.axis]) | (not op.drops)
    places = _addressed(target, np.where(is_kept, slots, 0), op.axis)
    result[tuple(np.broadcast_to(each, slots.shape)[is_kept] for each in places)] = rows[is_kept]
    return result


@_compute.register
def _inline(op: p.Inline, value: Value, x: Array, *operands: Array) -> Array:
    return x


@_compute.register
def _reindex(op: p.Reindex, value: Value, x: Array) -> Array:
    shape = concrete(value.shape)
    if 0 in shape or x.size == 0:
        return np.full(shape, op.fill or 0, x.dtype)
    steps = [[stride(index, f"i{axis}") for axis in range(len(shape))] for index in op.index]
    if x.dtype != object and not any(None in row for row in steps):
        matrix = np.array([[current(step or 0) for step in row] for row in steps], np.int64).reshape(x.ndim, len(shape))
        return _strided_view(x, shape, np.array(concrete(op.index), np.int64), matrix, op)

    grid = {f"i{axis}": positions for axis, positions in enumerate(np.indices(shape, sparse=True))}
    source = [np.broadcast_to(evaluate_index(index, grid), shape) for index in op.index]
    nearest = [np.clip(positions, 0, extent - 1) for positions, extent in zip(source, x.shape, strict=True)]
    picked = np.broadcast_to(np.asarray(x[tuple(nearest)], x.dtype), shape)
    if op.fill is None:
        return picked
    return np.where(np.all(np.equal(source, nearest), axis=0), picked, np.array(op.fill, x.dtype))


def _strided_view(x: Array, shape: tuple[int, ...], start: Array, steps: Array, op: p.Reindex) -> Array:
    """An affine index needs no index arrays, which matters when packing large weights."""
    reach = steps * (np.array(shape, np.int64) - 1)
    before = np.maximum(-(start + np.minimum(reach, 0).sum(1)), 0)
    after = np.maximum(start + np.maximum(reach, 0).sum(1) + 1 - np.array(x.shape, np.int64), 0)
    if before.any() or after.any():
        assert op.fill is not None
        x = np.pad(x, np.stack([before, after], 1), constant_values=np.array(op.fill, x.dtype))
    corner = x[tuple(slice(first, None) for first in start + before)] if x.ndim else x
    return np.lib.stride_tricks.as_strided(corner, shape, np.array(x.strides, np.int64) @ steps, writeable=False)


@_compute.register
def _concat(op: p.Concat, value: Value, *parts: Array) -> Array:
    return np.concatenate(parts, op.axis)


@_compute.register
def _gather(op: p.Gather, value: Value, data: Array, positions: Array) -> Array:
    return np.asarray(data[_addressed(data, positions, op.axis, clamps=op.clamps)])


def _addressed(data: Array, positions: Array, axis: int, *, clamps: bool = False) -> tuple[Array, ...]:
    extent = data.shape[axis]
    if clamps:
        positions = np.where((positions < 0) | (positions >= extent), extent - 1, positions)
    outside = positions[(positions < -extent) | (positions >= extent)]
    if outside.size:
        raise InputError(f"index {outside[0]} is out of range for an axis of size {extent}")
    index: list[Array] = list(np.indices(positions.shape, sparse=True))
    index[axis] = positions
    return tuple(index)


@_compute.register
def _require(op: p.Require, value: Value, x: Array, condition: Array) -> Array:
    if not condition.all():
        raise InputError(op.message)
    return x


@_compute.register
def _reduce(op: p.Reduce, value: Value, x: Array) -> Array:
    fold = FUNCTIONS[op.function].reference.reduce  # type: ignore[attr-defined]
    dtype = computed_as(value.dtype)
    return np.asarray(fold(x, op.axes, dtype, keepdims=True, initial=identity(op.function, dtype)))


@_compute.register
def _matmul(op: p.MatMul, value: Value, *inputs: Array) -> Array:
    a, b, *bias = _widen(*inputs)
    b = b[..., : current(value.shape[-1])]
    return np.asarray(sum(bias, _bytes(a, UINT8, -1) @ _bytes(b, INT8, -2) if op.of_bytes else a @ b))


@_compute.register
def _project(op: p.Project, value: Value, x: Array, *matrices: Array) -> Array:
    if op.epsilon is not None:
        x, matrices = x / np.sqrt(np.mean(x * x, 1, keepdims=True) + op.epsilon) * matrices[-1], matrices[:-1]
    if op.is_grouped:
        stack, tiles = matrices
        chosen = stack[np.minimum(tiles[:, 0], len(stack) - 1)]
        return np.asarray(x.reshape(len(tiles), -1, x.shape[1]) @ chosen.swapaxes(1, 2)).reshape(len(x), -1)
    if op.is_indexed:
        stack = np.concatenate(matrices[:-1], 1)
        each = np.einsum("mk,mnk->mn", x, stack[_addressed(stack, matrices[-1], 0, clamps=op.clamps)[0]])
        return np.asarray(each.reshape(-1, op.terms, each.shape[1]).sum(1))
    return np.asarray(x @ np.concatenate(matrices).T)


@_compute.register
def _attention(op: p.Attention, value: Value, *inputs: Array) -> Array:
    queries, keys, values, *others = _widen(*inputs)
    extras = dict(zip(op.extras, others, strict=True))
    bias, mask = extras.get("bias", np.float32(0)), extras.get("mask", np.True_)
    keys, values = (np.repeat(each, queries.shape[1] // each.shape[1], 1) for each in (keys, values))
    scores, is_skipped = queries @ keys.swapaxes(2, 3) * op.scale, op.skips_hidden & (bias == -np.inf)
    scores = np.tanh(scores / op.softcap) * op.softcap if op.softcap else scores
    logits = np.where(mask & ~is_skipped, scores + bias, bias)
    if "ends" in extras:
        age = extras["ends"][:, None, :, None] - 1 - np.arange(keys.shape[2])
        is_seen = (age >= 0) & (age < (op.window or math.inf))
        logits = np.where(is_seen, logits, -np.inf)
        values = np.where(is_seen.any(2)[..., None], values, 0)  # what no query of a row sees is never read
    sinks = extras["sinks"][:, None, None] if "sinks" in extras else np.float32(-np.inf)
    largest = np.maximum(logits.max(3, keepdims=True), sinks)
    powers = np.exp(logits - largest)
    weights = powers / (powers.sum(3, keepdims=True) + np.exp(sinks - largest))
    if not is_skipped.any():
        return np.asarray(weights @ values)
    return np.asarray(np.where(weights[..., None] == 0, 0, weights[..., None] * values[:, :, None]).sum(3))


def _bytes(words: Array, dtype: DType, axis: int) -> Array:
    """Each word as four numbers along an axis."""
    last = np.ascontiguousarray(np.moveaxis(words, axis, -1), "<i4")
    return np.moveaxis(last.view(dtype).astype(np.int32), -1, axis)


def _taps(x: Array, window: p.Window, first_axis: int) -> Iterable[tuple[tuple[int, ...], Array]]:
    """For each tap of a filter, the input elements that it meets."""
    spatial = slice(first_axis, first_axis + len(window.kernel))
    positions = concrete(window.positions(x.shape[spatial]))
    pads = [(0, 0)] * x.ndim
    pads[spatial] = zip(concrete(window.before), concrete(window.after), strict=True)
    padded = np.pad(x, np.maximum(pads, 0))
    for tap in product(*map(range, window.kernel)):
        starts = (
            t * d - min(before, 0) for t, d, (before, _) in zip(tap, window.dilations, pads[spatial], strict=True)
        )
        cuts = (slice(at, at + n * step, step) for at, n, step in zip(starts, positions, window.strides, strict=True))
        yield tap, padded[(*[slice(None)] * first_axis, *cuts)]


@_compute.register
def _conv(op: p.Conv, value: Value, *inputs: Array) -> Array:
    x, weights, *bias = _widen(*inputs)
    images, filters, *positions = concrete(value.shape)
    channels, pixels = weights.shape[1], math.prod(positions)
    result = np.zeros((images, op.groups, filters // op.groups, pixels), x.dtype)
    for tap, met in _taps(x, op.window, 2):
        matrices = np.moveaxis(weights, (0, 1), (-2, -1))[tap].reshape(op.groups, filters // op.groups, channels)
        result += matrices @ met.reshape(images, op.groups, channels, pixels)
    planes = result.reshape(images, filters, pixels)
    return np.reshape(planes + bias[0][:, None] if bias else planes, concrete(value.shape))


@_compute.register
def _depthwise(op: p.Depthwise, value: Value, *inputs: Array) -> Array:
    x, weights = _widen(*inputs)
    return np.asarray(sum(met * weights[tap] for tap, met in _taps(x, op.window, 1)))


@_compute.register
def _winograd(op: p.Winograd, value: Value, x: Array, points: Array, taps: Array, *gains: Array) -> Array:
    terms = (met @ taps[3 * row + column] for (row, column), met in _taps(x, op.window, 1))
    return np.asarray(sum(terms))[..., : current(value.shape[3])]


@_compute.register
def _part(op: p.Part, value: Value, results: Array) -> Array:
    return np.asarray(results[op.number])


def _as_results(*arrays: Array) -> Array:
    return np.fromiter(arrays, object)


@_compute.register
def _scatter(op: p.Scatter, value: Value, data: Array, positions: Array, updates: Array) -> Array:
    result, index = data.astype(computed_as(data.dtype)), _addressed(data, positions, op.axis)
    if op.function is None:
        result[index] = updates
    else:
        FUNCTIONS[op.function].reference.at(result, index, updates)  # type: ignore[attr-defined]
    return _as_results(result)


@_compute.register
def _scan(op: p.Scan, value: Value, x: Array) -> Array:
    fold = FUNCTIONS[op.function].reference.accumulate  # type: ignore[attr-defined]
    return _as_results(fold(x, op.axis, computed_as(value.dtype)))


@_compute.register
def _linear_attention(op: p.LinearAttention, value: Value, *inputs: Array) -> Array:
    queries, keys, values, decays, state, marks, *rates = _widen(*inputs)
    queries, keys = (np.repeat(each, values.shape[2] // each.shape[2], 2) for each in (queries, keys))
    outputs, kept = np.empty_like(values), np.zeros((*marks.shape, *state.shape[1:]), np.float32)
    for t in range(values.shape[1]):
        state, added = state * decays[:, t, :, None, None], values[:, t]
        if rates:
            added = rates[0][:, t, :, None] * (added - np.einsum("bhde,bhd->bhe", state, keys[:, t]))
        state = state + keys[:, t, :, :, None] * added[:, :, None]
        outputs[:, t] = np.einsum("bhde,bhd->bhe", state, queries[:, t])
        kept[marks == t + 1] = state[np.nonzero(marks == t + 1)[0]]
    return _as_results(outputs, kept)


@_compute.register
def _suppress(op: p.Suppress, value: Value, corners: Array, candidates: Array, most: Array, limit: Array) -> Array:
    is_kept, areas = np.zeros(corners.shape[:2], bool), np.prod(corners[..., 2:] - corners[..., :2], -1)
    for line, place in np.ndindex(is_kept.shape):
        box, kept = corners[line, place], corners[line, is_kept[line]]
        shared = np.prod(np.maximum(np.minimum(box[2:], kept[:, 2:]) - np.maximum(box[:2], kept[:, :2]), 0), -1)
        overlaps = shared / (areas[line, place] + areas[line, is_kept[line]] - shared) > limit
        is_kept[line, place] = place < candidates[line] and len(kept) < most and not overlaps.any()
    return _as_results(is_kept)


@_compute.register
def _forest(op: p.Forest, value: Value, keys: Array, nodes: Array, roots: Array, leaves: Array) -> Array:
    thresholds, columns, children, own_leaves = nodes.T
    at, rows = np.broadcast_to(roots, (len(keys), *roots.shape)), np.arange(len(keys))[:, None, None]
    while ((following := children[at] + (keys[rows, columns[at]] > thresholds[at])) != at).any():
        at = following
    return _as_results(FUNCTIONS[op.function].reference.reduce(leaves[own_leaves[at]], 2))  # type: ignore[attr-defined]


@_compute.register
def _coupling(op: p.Coupling, value: Value, pairs: Array) -> Array:
    count = pairs.shape[1]
    result = np.full(pairs.shape[:2], 1 / count, pairs.dtype)
    for shares, wins in zip(result, pairs, strict=True):
        matrix = np.diag((wins * wins).sum(0)) - wins * wins.T
        for _ in range(100):
            if np.abs(matrix @ shares - shares @ matrix @ shares).max() < 0.005 / count:
                break
            for n in range(count):
                shares[n] += (shares @ matrix @ shares - matrix[n] @ shares) / matrix[n, n]
                shares /= shares.sum()
    return _as_results(result)


@_compute.register
def _roi_align(op: p.RoiAlign, value: Value, x: Array, boxes: Array, images: Array) -> Array:
    result = np.zeros(concrete(value.shape), value.dtype)

    def taps(start: Array, step: Array, size: int) -> tuple[Array, Array]:
        at = start + (np.arange(count := op.samples or math.ceil(step), dtype=x.dtype) + 0.5) * step / count
        inside = np.clip(at, 0, size - 1)
        weights = np.stack([1 - inside % 1, inside % 1]) * ((at >= -1) & (at <= size))
        return np.minimum(inside.astype(int) + np.arange(2)[:, None], size - 1).ravel(), weights.ravel()

    for region, *place in np.ndindex(result.shape[:3]):
        steps = boxes[region, 2:] / np.array(result.shape[1:3], x.dtype)
        starts = boxes[region, :2] + np.array(place, x.dtype) * steps
        (rows, of_rows), (columns, of_columns) = map(taps, starts, steps, x.shape[1:3])
        if (weights := np.outer(of_rows, of_columns)[..., None]).size:
            terms = np.where(weights == 0, 0, weights * x[images[region]][np.ix_(rows, columns)])
            result[region, *place] = terms.max((0, 1)) if op.takes_maximum else 4 * terms.mean((0, 1))
    return _as_results(result)


@_compute.register
def _top_k(op: p.TopK, value: Value, x: Array) -> Array:
    # Sorting the mirrored rows and mirroring the result keeps ties in order, with no negation that could overflow.
    mirrored = x.shape[1] - 1 - np.argsort(x[:, ::-1], stable=True)[:, ::-1]
    order = (mirrored if op.largest else np.argsort(x, stable=True))[:, : current(value.shape[1])].astype(np.int64)
    return _as_results(np.take_along_axis(x, order, 1), order)


@_compute.register
def _recurrent(op: p.Recurrent, value: Value, *inputs: Array) -> Array:
    projected, weights, parameters, initial, lengths, *sums = inputs
    sequence, last, rows = np.zeros(concrete(value.shape), value.dtype), initial.copy(), np.arange(len(lengths))
    for direction, step in product(range(len(weights)), range(len(projected))):
        is_running, states = step < lengths, last[:, direction]
        time = np.where(is_running & op.is_reversed[direction], lengths - 1 - step, step)
        for stage in op.stages:
            operand, matrices = states[0, :, : op.units], weights[direction, stage.gates]
            groups = {
                "product": _quantised_product(operand, matrices) if sums else operand @ matrices,
                "input": projected[time, rows, direction].swapaxes(0, 1),
                "parameter": parameters[direction],
                "state": states.copy(),
            }
            feeds = {f"{name}[{n}]": each for name, group in groups.items() for n, each in enumerate(group)}
            for state, new in zip(states, evaluate(stage.states, feeds), strict=True):
                np.copyto(state, new, where=is_running[:, None])
        sequence[time, direction, rows] = np.where(is_running[:, None], states[0], 0)
    return _as_results(sequence, last)


def _quantised_product(x: Array, words: Array) -> Array:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 if high > low else x.dtype.type(1)
    zero = np.rint(-low / scale)
    centred = (np.clip(np.rint(x / scale) + zero, 0, 255) - zero).astype(np.int32)
    return np.asarray((centred @ _bytes(words, INT8, -2)[:, : x.shape[1]]).astype(x.dtype) * scale)
