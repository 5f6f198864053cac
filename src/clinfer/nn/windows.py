"""Pooling, and what undoes a sliding window: overlap-add and transposed convolution."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clinfer.errors import InputError
from clinfer.ir import build, reference, views
from clinfer.ir.dtypes import INT64, highest, lowest
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.indexing import axes_of
from clinfer.ir.primitives import Window
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, apply, iota, require_shape, where
from clinfer.ir.views import along_axis, narrow, split_axis


def pool(function: str, x: Value, window: Window) -> Value:
    taps = views.windows(x, window, lowest(x.dtype) if function == "max" else 0)
    return build.reduce(function, taps, range(x.rank, taps.rank)).reshape(taps.shape[: x.rank])


def max_pool_positions(x: Value, window: Window, maxima: Value, *, is_column_major: bool) -> Value:
    """Where in all of `x` each window's first maximum lies. Only the spatial axes may count in column-major order."""
    spatial, nowhere = x.shape[2:], highest(INT64)
    taps, area = views.windows(x, window, lowest(x.dtype)), product(spatial)
    is_maximum = apply("equal", taps, maxima.reshape([*maxima.shape, *[1] * len(spatial)])) | ~apply(
        "equal", taps, taps
    )
    places = views.windows(iota(area).reshape([1, 1, *spatial]), window, nowhere)
    first = build.reduce("min", where(is_maximum, places, nowhere), range(x.rank, taps.rank)).reshape(maxima.shape)
    place = first
    if is_column_major:
        rest, place = first, first * 0
        for size in reversed(spatial):
            rest, place = rest / size, place * size + (rest - rest / size * size)
    planes = iota(x.shape[0] * x.shape[1]).reshape([*x.shape[:2], *[1] * len(spatial)])
    return where(first < area, planes * area + place, -1)


def average_pool(x: Value, window: Window, counted_before: Sequence[Size], counted_after: Sequence[Size]) -> Value:
    """Divides by how many taps of each window lie in the input, or in as much of the pads as is counted."""
    total = pool("add", x, window)
    if (tuple(counted_before), tuple(counted_after)) == (window.before, window.after):
        return total / product(window.kernel)
    for axis, (size, count) in enumerate(zip(x.shape[2:], total.shape[2:], strict=True)):
        start = iota(count) * window.strides[axis] - window.before[axis]
        dilation, low, high = window.dilations[axis], -counted_before[axis], size + counted_after[axis]
        first = (apply("max", low - start, 0) + (dilation - 1)) / dilation
        stop = apply("min", (high - start + (dilation - 1)) / dilation, window.kernel[axis])
        total = total / along_axis(apply("max", stop - first, 1).cast(x.dtype), axis + 2, x.rank)
    return total


def with_ceil_mode(window: Window, spatial: Sequence[Size]) -> Window:
    """Pads the ends so that a last, partial window fits, unless it would start past the input."""
    after = []
    for size, low, high, span, step in zip(
        spatial, window.before, window.after, window.spans, window.strides, strict=True
    ):
        last_start = ceil_div(size + low + high - span, step) * step
        if last_start >= size + low:
            last_start = last_start - step
        after.append(last_start + span - size - low)
    return replace(window, after=tuple(after))


def overlap_add(columns: Value, window: Window, spatial: Sequence[Size]) -> Value:
    """Windows [N, C * taps, positions] put back into [N, C, *spatial], and summed where they overlap."""
    positions, taps = window.positions(tuple(spatial)), product(window.kernel)
    if columns.rank != 3 or any(count < 1 for count in positions):
        raise InputError(f"columns of shape {show(columns.shape)} do not fit an image of shape {show(spatial)}")
    batch, channels = columns.shape[0], columns.shape[1] // taps
    require_shape(columns, [batch, channels * taps, product(positions)], "the input")
    return _overlapped(columns.reshape([batch, channels, *window.kernel, *positions]), window, spatial)


def _overlapped(windows: Value, window: Window, spatial: Sequence[Size]) -> Value:
    """From [N, C, *taps, *positions]. Each element reads only the taps that can land on it, a stride apart."""
    rank, overlaps = (
        len(spatial),
        [ceil_div(span, step) for span, step in zip(window.spans, window.strides, strict=True)],
    )
    shape = (*windows.shape[:2], *spatial, *overlaps)
    index = axes_of(shape)
    own_taps, own_positions, gaps = [], [], []
    for at, back, before, step, dilation in zip(
        index[2:-rank], index[-rank:], window.before, window.strides, window.dilations, strict=True
    ):
        offset = (at + before) % step + back * step
        own_taps.append(offset // dilation)
        own_positions.append((at + before) // step - back)
        gaps.append(offset % dilation)  # indexes an axis of size 1, so what lies between two taps is fill
    windows = windows.reshape([*windows.shape, *[1] * rank])
    terms = windows.reindex(shape, [*index[:2], *own_taps, *own_positions, *gaps], fill=0)
    return build.reduce("add", terms, range(2 + rank, terms.rank)).reshape(shape[: 2 + rank])


def conv_transpose(x: Value, weights: Value, bias: Value | None, window: Window, groups: int) -> Value:
    """[N, C, ...] spread by [C, M / groups, ...]. The pads are cut from the result; negative ones extend it."""
    if x.rank != weights.rank or not equal(x.shape[1], weights.shape[0]) or int(weights.shape[0]) % groups:
        raise InputError(f"an input of shape {show(x.shape)} does not fit weights of shape {show(weights.shape)}")
    require_shape(weights, (*weights.shape[:2], *window.kernel), "the filter")
    if bias is not None:
        require_shape(bias, [groups * weights.shape[1]], "the bias")
    axes = zip(x.shape[2:], window.strides, window.spans, window.before, window.after, strict=True)
    sizes = [(size - 1) * step + span - low - high for size, step, span, low, high in axes]
    if any(size < 1 for size in sizes):
        raise InputError(f"the pads leave nothing of the result for an input of shape {show(x.shape)}")
    # Phases must need no zeros among their taps, and their pads must meet no infinity: either product would be NaN.
    steps = zip(window.kernel, window.strides, window.dilations, strict=True)
    are_even = all(step == 1 or (dilation == 1 and taps % step == 0) for taps, step, dilation in steps)
    if are_even and weights.is_constant and np.isfinite(reference.evaluate([weights])[0]).all():
        return _by_phases(x, weights, bias, window, groups, sizes)
    y = _by_taps(x, weights, window, groups, sizes)
    return y + along_axis(bias, 1, y.rank) if bias else y


def _by_taps(x: Value, weights: Value, window: Window, groups: int, sizes: Sequence[Size]) -> Value:
    """A 1x1 convolution with a set of filters for each tap, whose results are added up where they land."""
    rank, channels, filters = x.rank - 2, weights.shape[0] // groups, weights.shape[1]
    ones, zeros = (1,) * rank, (0,) * rank
    weights = split_axis(weights, 0, groups, channels).permute([0, *range(3, 3 + rank), 2, 1])
    weights = weights.reshape([product(weights.shape[:-1]), channels, *ones])
    terms = build.conv(x, weights, None, Window(ones, ones, ones, zeros, zeros), groups)
    terms = views.move_axis(split_axis(terms, 1, groups, *window.kernel, filters), 2 + rank, 2)
    return _overlapped(terms.reshape([x.shape[0], groups * filters, *terms.shape[3:]]), window, sizes)


def _by_phases(
    x: Value, weights: Value, bias: Value | None, window: Window, groups: int, sizes: Sequence[Size]
) -> Value:
    """Outputs that are a stride apart meet the same taps.

    So this is one ordinary convolution that has a set of filters for each such phase, and whose results interleave.
    """
    rank, channels, filters = x.rank - 2, int(weights.shape[0]) // groups, weights.shape[1]
    taps = tuple(count // step for count, step in zip(window.kernel, window.strides, strict=True))
    shape = (groups, *window.strides, filters, channels, *taps)
    group, *index = axes_of(shape)
    phases, (own_filter, channel), places = index[:rank], index[rank : rank + 2], index[rank + 2 :]
    flipped = [
        (n - 1 - tap) * step + phase for n, tap, step, phase in zip(taps, places, window.strides, phases, strict=True)
    ]
    phased = weights.reindex(shape, [group * channels + channel, own_filter, *flipped])

    # Positions enough to cover the result, which may start before the first input's reach or end after the last's.
    firsts = [low // step for low, step in zip(window.before, window.strides, strict=True)]
    stops = [ceil_div(low + size, step) for low, size, step in zip(window.before, sizes, window.strides, strict=True)]
    before = tuple((n - 1) * gap - first for n, gap, first in zip(taps, window.dilations, firsts, strict=True))
    after = tuple(stop - size for stop, size in zip(stops, x.shape[2:], strict=True))
    if bias is not None:
        bias = bias.reshape([groups, 1, filters]).broadcast_to([groups, product(window.strides), filters])
        bias = bias.reshape([bias.size])
    phased = phased.reshape([product(shape[: rank + 2]), channels, *taps])
    y = build.conv(x, phased, bias, Window(taps, (1,) * rank, window.dilations, before, after), groups)

    interleaved = [axis for n in range(rank) for axis in (3 + rank + n, 2 + n)]
    lengths = [count * step for count, step in zip(y.shape[2:], window.strides, strict=True)]
    y = split_axis(y, 1, groups, *window.strides, filters).permute([0, 1, 2 + rank, *interleaved])
    y = y.reshape([x.shape[0], groups * filters, *lengths])
    for axis, (low, step, size) in enumerate(zip(window.before, window.strides, sizes, strict=True), 2):
        y = narrow(y, axis, low % step, size)
    return y
