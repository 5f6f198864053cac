"""General operators, most of which ONNX has since taken in or dropped. Old exports still hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinfer.errors import InputError
from clinfer.frontends.onnx.operators import addressing, indexing, sampling, selection, shapes, windows
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.registry import Ints, Known, Sizes, Truncated, operator
from clinfer.ir import build
from clinfer.ir.dtypes import BOOL, DType
from clinfer.ir.expr import Size, product
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import show
from clinfer.ir.value import Value, apply, constant, iota, scalar, where
from clinfer.ir.views import along_axis, move_axis, narrow, replaced, split_axis
from clinfer.nn.activations import softplus
from clinfer.nn.indexing import take
from clinfer.nn.interpolation import LINEAR
from clinfer.nn.linear import inverse
from clinfer.nn.sampling import sample_at

operator("GatherND", domain=DOMAIN)(addressing.gather_nd)
operator("GridSample", domain=DOMAIN)(sampling.grid_sample)
operator("Inverse", domain=DOMAIN)(inverse)
operator("Pad", domain=DOMAIN)(indexing.pad)
operator("Trilu", domain=DOMAIN)(addressing.triangle)
operator("DynamicSlice")(indexing.slice_axes)
operator("Affine")(lambda x, *, alpha=1.0, beta=0.0: x * alpha + beta)
operator("ParametricSoftplus")(lambda x, *, alpha, beta: softplus(x * beta) * alpha)
operator("Scale")(lambda x, *, scale=1.0: x * scale)
operator("ScaledTanh")(lambda x, *, alpha, beta: apply("tanh", x * beta) * alpha)


@operator("ImageScaler")
def scale_image(x: Value, *, bias: list[float], scale: float = 1) -> Value:
    return x * scale + along_axis(constant(bias, x.dtype), 1, 4)


@operator("Crop")
def crop(x: Value, *, border: list[int], scale: Sequence[Size] = ()) -> Value:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    if min(*border, height, width) < 0 or top + height > x.shape[2] or left + width > x.shape[3]:
        raise InputError(f"the borders {border} do not fit an image of shape {show(x.shape)}")
    return narrow(narrow(x, 2, top, height), 3, left, width)


@operator("ExpandDims", domain=DOMAIN)
def expand_dims(x: Value, axis: Ints) -> Value:
    place = range(x.rank + 1)[axis[0]]
    return x.reshape([*x.shape[:place], 1, *x.shape[place:]])


@operator("Range", domain=DOMAIN)
def arange(start: Sizes, limit: Sizes, delta: Known | None = None, *, input_type: DType) -> Value:
    return shapes.arange(start, limit, np.array(1) if delta is None else delta, input_type=input_type)


@operator("Unique", domain=DOMAIN)
def unique(x: Value) -> list[Truncated | Value]:
    uniques, _, places, counts = selection.unique(x, sorted=0)
    return [uniques, places, counts]


@operator("UnfoldTensor", domain=DOMAIN)
def unfold(x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    if not 0 < size <= x.shape[axis := x.axis(dim)] or step < 1:
        raise InputError(f"slices of {size} in steps of {step} do not fit axis {dim} of shape {show(x.shape)}")
    *index, within = axes_of(shape := [*replaced(x.shape, axis, (x.shape[axis] - size) // step + 1), size])
    return x.reindex(shape, replaced(index, axis, index[axis] * step + within))


@operator("ConvTransposeWithDynamicPads", domain=DOMAIN)
def conv_transpose(x: Value, weights: Value, pads: Ints | None = None, bias: Value | None = None, **more: Any) -> Value:
    return windows.conv_transpose(x, weights, bias, pads=pads or (), **more)


@operator("CDist", domain=DOMAIN)
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    differences = split_axis(a, 1, 1, a.shape[1]) - b
    squares = build.reduce("add", differences * differences, [2]).reshape(differences.shape[:2])
    return {"sqeuclidean": squares, "euclidean": apply("sqrt", squares)}[metric]


@operator("CropAndResize", domain=DOMAIN)
def crop_and_resize(
    x: Value, boxes: Value, images: Value, sizes: Ints, *, mode: str = "bilinear", extrapolation_value: float = 0
) -> Value:
    """TensorFlow's: a box's corners are fractions of the image, and are sampled themselves."""
    shape, coordinates, is_inside = [boxes.shape[0], *sizes], [], scalar(True, BOOL)
    for axis, count in enumerate(sizes):
        low, high = (narrow(boxes, 1, axis + corner, 1).reshape([shape[0], 1, 1]) for corner in (0, 2))
        last = x.shape[2 + axis] - 1
        steps = along_axis(iota(count, x.dtype), 1 + axis, 3)
        at = low * last + steps * ((high - low) * last / (count - 1)) if count > 1 else (low + high) * 0.5 * last
        is_inside &= (at >= 0) & (at <= last)
        at = at if mode == "bilinear" else apply("floor", at + 0.5)
        coordinates.append(at.broadcast_to(shape).reshape([shape[0], product(sizes)]))
    sampled = sample_at(take(x, images, 0), coordinates, {"bilinear": LINEAR, "nearest": None}[mode], "border")
    y = where(is_inside.reshape([*is_inside.shape, 1]), sampled.reshape([*shape, x.shape[1]]), extrapolation_value)
    return move_axis(y, 3, 1)
