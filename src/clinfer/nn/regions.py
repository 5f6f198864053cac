"""Pooling regions of images into bins. A box is (left, top, right, bottom), and results are [regions, C, *bins]."""

from collections.abc import Sequence

from clinfer.errors import InputError, ModelError
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32, lowest
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, apply, iota, require_shape, where
from clinfer.ir.views import along_axis, move_axis, narrow
from clinfer.nn.activations import clip
from clinfer.nn.interpolation import unsqueezed


def align(x: Value, boxes: Value, images: Value, bins: Sequence[int], op: p.RoiAlign, *, half_pixel: bool) -> Value:
    images = clip(_checked_images(x, boxes, images, bins).reshape(boxes.shape[:1]), 0, x.shape[0] - 1)
    if 0 in x.shape[:1] + x.shape[2:] and not equal(boxes.shape[0], 0):
        raise InputError(f"images of shape {show(x.shape)} have no pixels for a region")
    starts, ends = (narrow(boxes - 0.5 if half_pixel else boxes, 1, last, 2, -1) for last in (1, 3))
    extents = build.concat([starts, ends - starts if half_pixel else apply("max", ends - starts, 1)], 1)
    inputs = [move_axis(x.cast(boxes.dtype), 1, -1), extents, images]
    (y,) = build.parts(Value(op, inputs, [boxes.shape[0], *bins, x.shape[1]], boxes.dtype))
    return move_axis(y.cast(x.dtype), -1, 1)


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


def _with_axis(x: Value, axis: int) -> Value:
    return x.reshape([*x.shape[:axis], 1, *x.shape[axis:]])
