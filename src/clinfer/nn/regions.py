"""Pooling regions of images into bins. A box is (left, top, right, bottom), and results are [regions, C, *bins]."""

from collections.abc import Sequence

from clinfer.errors import InputError, ModelError
from clinfer.ir import build
from clinfer.ir.dtypes import INT32, lowest
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, apply, full, iota, require_shape, where
from clinfer.ir.views import along_axis, move_axis, narrow
from clinfer.nn import interpolation
from clinfer.nn.activations import clip
from clinfer.nn.interpolation import Taps, unsqueezed

# When the samples depend on a region's size, a plan still has room for only so many: those of a region this many times
# as long as the image. An average pays for that room once, but a maximum for each channel.
_LONGEST_REGION = {"add": 16, "max": 2}


def align(
    x: Value, boxes: Value, images: Value, bins: Sequence[int], samples: int, function: str, *, half_pixel: bool
) -> Value:
    """Folds `samples` bilinear samples along each axis of a bin by "add" or "max". With 0 there is one for each pixel.

    As in ONNX's own test cases, the maximum is over the four weighted terms of each sample, not over their sum.
    """
    images = _checked_images(x, boxes, images, bins)
    (batch, channels, height, width), regions = x.shape, boxes.shape[0]
    axes = []
    for (start, end), size, count in zip(
        _extents(boxes - 0.5 if half_pixel else boxes), x.shape[2:], bins, strict=True
    ):
        length = end - start if half_pixel else apply("max", end - start, 1)
        axes.append(_bin_taps(start, length / count, size, count, samples, function))
    rows, columns = Taps(axes[0].positions + images * height, axes[0].weights), axes[1]
    x = move_axis(x, 1, -1)
    if function == "add" and not samples:
        # A bin may cover any part of the image, but its average is separable: a matrix product for each axis.
        by_row = _as_matrix(rows, batch * height).reshape([regions * bins[0], batch * height])
        y = build.matmul(by_row, x.cast(boxes.dtype).reshape([batch * height, width * channels]))
        y = build.matmul(_with_axis(_as_matrix(columns, width), 1), y.reshape([regions, bins[0], width, channels]))
    else:
        rows = Taps(_with_axis(rows.positions, 2), _with_axis(rows.weights, 2))
        columns = Taps(_with_axis(columns.positions, 1), _with_axis(columns.weights, 1))
        taps = interpolation.combined([rows, columns], [batch * height, width])
        listed = [1, regions * product(bins), taps.weights.shape[-1]]
        taps = Taps(taps.positions.reshape(listed), taps.weights.reshape(listed))
        y = interpolation.sample(x.reshape([1, batch * height * width, channels]), taps, function)
    return move_axis(y.cast(x.dtype).reshape([regions, *bins, channels]), -1, 1)


def max_pool(x: Value, boxes: Value, images: Value, bins: Sequence[int]) -> Value:
    """The boxes are rounded to pixels, and include their ends. A bin that holds no pixel gives 0."""
    images = _checked_images(x, boxes, images, bins)
    (batch, channels, height, width), regions = x.shape, boxes.shape[0]
    boxes = where(boxes < 0, apply("ceil", boxes - 0.5), apply("floor", boxes + 0.5))
    edges = []
    for (start, end), size, count in zip(_extents(boxes), x.shape[2:], bins, strict=True):
        step, number = apply("max", end - start + 1, 1) / count, unsqueezed(iota(count, boxes.dtype))
        first, stop = apply("floor", number * step), apply("ceil", (number + 1) * step)
        edges.append([clip(start + each, 0, size).cast(INT32) for each in (first, stop)])
    (top, bottom), (left, right) = edges
    row, column = iota(batch * height, INT32) - images * height, iota(width, INT32)
    y = move_axis(x, 1, -1).reshape([batch * height, width * channels])
    y = build.reduce("max", where(unsqueezed((row >= top) & (row < bottom)), y, lowest(x.dtype)), [2])
    y = y.reshape([regions, bins[0], 1, width, channels])
    y = build.reduce(
        "max", where(unsqueezed(_with_axis((column >= left) & (column < right), 1)), y, lowest(x.dtype)), [3]
    )
    is_filled = _with_axis(top < bottom, 2) & _with_axis(left < right, 1)
    return move_axis(where(is_filled, y.reshape([regions, *bins, channels]), 0), -1, 1)


def _checked_images(x: Value, boxes: Value, images: Value, bins: Sequence[int]) -> Value:
    """Which image each region lies in, as [regions, 1, 1]."""
    if x.rank != 4 or boxes.rank != 2 or not equal(boxes.shape[1], 4):
        raise InputError(f"boxes of shape {show(boxes.shape)} do not fit images of shape {show(x.shape)}")
    if len(bins) != 2 or min(bins) < 1:
        raise ModelError(f"the result needs a positive height and width, not {list(bins)}")
    require_shape(images, boxes.shape[:1], "the batch indices")
    images = build.require(images, (images >= 0) & (images < x.shape[0]), "a region's batch index is out of range")
    return along_axis(images.cast(INT32), 0, 3)


def _extents(boxes: Value) -> list[tuple[Value, Value]]:
    """(top, bottom) and (left, right), each as [regions, 1, 1]."""
    left, top, right, bottom = (unsqueezed(narrow(boxes, 1, place, 1)) for place in range(4))
    return [(top, bottom), (left, right)]


def _bin_taps(start: Value, step: Value, size: Size, bins: int, samples: int, function: str) -> Taps:
    """The taps [regions, bins, taps] along one axis, for bins that are `step` long."""
    room = samples or ceil_div(_LONGEST_REGION[function] * size, bins)
    count = full(step.shape, samples, step.dtype)
    if not samples:
        limit = f"with sampling_ratio 0, a region may be at most {_LONGEST_REGION[function]} times as long as the image"
        count = build.require(apply("ceil", step), ~(step > room), limit)
    number, divisor = iota(room, step.dtype), apply("max", count, 1)
    # The samples to spare repeat the last one, which changes no maximum.
    at = start + unsqueezed(iota(bins, step.dtype)) * step + (apply("min", number, count - 1) + 0.5) * step / divisor
    share = (count > 0).cast(step.dtype) if function == "max" else where(number < count, 1 / divisor, 0)
    taps = interpolation.taps_around(clip(at, 0, size - 1), interpolation.LINEAR)
    weights = where(unsqueezed((at >= -1) & (at <= size)), taps.weights * unsqueezed(share), 0)
    listed = [start.shape[0], bins, 2 * room]
    return Taps(interpolation.clamped(taps.positions, size).reshape(listed), weights.reshape(listed))


def _as_matrix(taps: Taps, size: Size) -> Value:
    """The weight [regions, bins, size] of each element of the axis."""
    zeros = full([*taps.weights.shape[:2], size], 0, taps.weights.dtype)
    return build.scatter(zeros, taps.positions, taps.weights, 2, "add")


def _with_axis(x: Value, axis: int) -> Value:
    return x.reshape([*x.shape[:axis], 1, *x.shape[axis:]])
