"""Resize, by nearest neighbour or linearly, one axis after another."""

from fractions import Fraction

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import Known, Sizes, operator
from clinfer.ir.dtypes import FLOAT32, INT64
from clinfer.ir.expr import Size
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply, iota, scalar, where
from clinfer.ir.views import along_axis, replaced
from clinfer.nn.activations import clip
from clinfer.nn.indexing import take

# With these, enlarging by a whole factor repeats each element that often.
_REPEATING = {("asymmetric", "floor")} | {
    (coordinates, rounding)
    for coordinates in ("half_pixel", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}


@operator("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Known | None = None,
    sizes: Sizes | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: list[int] | None = None,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Value:
    if mode not in ("nearest", "linear") or antialias or keep_aspect_ratio_policy != "stretch":
        raise ModelError("cubic filters, antialias and keep_aspect_ratio_policy are not supported")
    resized = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    factors = [None] * len(resized) if sizes else [] if scales is None else [_fraction(each) for each in scales]
    if len(sizes or factors) != len(resized):
        raise InputError(f"{len(resized)} scales or sizes are needed")
    for place, (axis, factor) in enumerate(zip(resized, factors, strict=True)):
        size = x.shape[axis]
        length = (sizes or [])[place] if factor is None else size * factor.numerator // factor.denominator
        if length < 0:
            raise InputError("a size is negative")
        whole = length // size if size != 0 and factor in (None, length // size) else 0
        if length == size and factor in (None, 1):
            continue
        is_repeating = mode == "nearest" and (coordinate_transformation_mode, nearest_mode) in _REPEATING
        if is_repeating and isinstance(whole, int) and whole > 0 and length == whole * size:
            index = axes_of(replaced(x.shape, axis, length))
            x = x.reindex(replaced(x.shape, axis, length), replaced(index, axis, index[axis] // whole))
            continue
        at = _source_coordinates(size, length, factor, coordinate_transformation_mode)
        x = _nearest(x, axis, at, nearest_mode) if mode == "nearest" else _linear(x, axis, at)
    return x


@operator("Resize", since=10)
@operator("Upsample", since=9)
def resize_by_scales(x: Value, scales: Known, *, mode: str = "nearest") -> Value:
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _fraction(scale: float) -> Fraction:
    """The simple ratio that a float32 scale stands for: 0.7 times 10 is 7, though the float is a little less."""
    if not 0 < scale < np.inf:
        raise InputError("the scales must be positive")
    simple = Fraction(float(scale)).limit_denominator(1000)
    return simple if np.float32(simple) == np.float32(scale) else Fraction(float(scale))


def _source_coordinates(size: Size, length: Size, factor: Fraction | None, coordinates: str) -> Value:
    # Multiplying before dividing keeps a coordinate that lies exactly between two elements exact.
    up, down = (length, size) if factor is None else (factor.numerator, factor.denominator)
    at, above, below = iota(length, FLOAT32), scalar(up, FLOAT32), scalar(down, FLOAT32)
    match coordinates:
        case "asymmetric":
            return at * below / above
        case "align_corners":
            return at * (size - 1) / max(length - 1, 1)
        case "pytorch_half_pixel" if length <= 1:
            return at
        case "half_pixel" | "pytorch_half_pixel":
            return (at + 0.5) * below / above - 0.5
        case "tf_half_pixel_for_nn":
            return (at + 0.5) * below / above
    raise ModelError(f"the coordinate_transformation_mode {coordinates!r} is not supported")


def _nearest(x: Value, axis: int, at: Value, rounding: str) -> Value:
    function, shift = {
        "floor": ("floor", 0.0),
        "ceil": ("ceil", 0.0),
        "round_prefer_floor": ("ceil", -0.5),
        "round_prefer_ceil": ("floor", 0.5),
    }[rounding]
    return take(x, clip(apply(function, at + shift).cast(INT64), 0, x.shape[axis] - 1), axis)


def _linear(x: Value, axis: int, at: Value) -> Value:
    if x.dtype.kind != "f":
        raise ModelError(f"linear resizing of {x.dtype} is not supported")
    at = clip(at, 0, x.shape[axis] - 1)
    first = apply("floor", at)
    low, high = (take(x, each.cast(INT64), axis) for each in (first, apply("ceil", at)))
    weight = along_axis((at - first).cast(x.dtype), axis, x.rank)
    return where(weight > 0, low * (1 - weight) + high * weight, low)
