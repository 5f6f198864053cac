"""Resize and Upsample, one axis after another."""

from collections.abc import Sequence
from dataclasses import dataclass

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.contents import ratio
from clinfer.frontends.onnx.registry import AsSizes, Ratios, Sizes, operator
from clinfer.ir import primitives as p
from clinfer.ir.build import reduce
from clinfer.ir.dtypes import FLOAT32, INT64, DType
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import equal
from clinfer.ir.value import Value, apply, iota, require_shape, scalar, where
from clinfer.ir.views import along_axis, narrow, replaced
from clinfer.nn import interpolation as nn
from clinfer.nn.activations import clip
from clinfer.nn.indexing import take

# With these, enlarging by a whole factor repeats each element that often.
_REPEATING = {("asymmetric", "floor")} | {
    (coordinates, rounding)
    for coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}
_ROUNDINGS = {
    "floor": ("floor", 0.0),
    "ceil": ("ceil", 0.0),
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
}


@dataclass(frozen=True)
class _Scaling:
    """An axis goes from `size` to `length`. Its scale is `up / down`, which differs from their ratio by rounding."""

    size: Size
    length: Size
    up: Size
    down: Size

    @property
    def whole_factor(self) -> int | None:
        """The scale, if it is one whole number whatever the sizes."""
        whole = self.up // self.down
        return whole if isinstance(whole, int) and whole > 0 and self.up == whole * self.down else None


@operator("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Ratios | None = None,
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
    as_sizes: AsSizes,
) -> Value:
    if mode not in ("nearest", "linear", "cubic"):
        raise ModelError(f"the mode {mode!r} is not known")
    resized = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    if len(set(resized)) != len(resized):
        raise ModelError(f"the axes {axes} name an axis twice")
    scalings = _scalings([x.shape[axis] for axis in resized], scales or [], sizes, keep_aspect_ratio_policy, as_sizes)
    dtype, real = x.dtype, FLOAT32 if mode == "nearest" else nn.working_type(x.dtype)
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = _crops(roi, len(resized), real) if is_cropped else [None] * len(resized)
    is_repeating = mode == "nearest" and (coordinate_transformation_mode, nearest_mode) in _REPEATING
    outside = []
    for axis, scaling, crop in zip(resized, scalings, crops, strict=True):
        if equal(scaling.up, scaling.down) and crop is None:
            continue
        if is_repeating and scaling.whole_factor:
            shape = replaced(x.shape, axis, scaling.length)
            x = x.reindex(shape, replaced(axes_of(shape), axis, axes_of(shape)[axis] // scaling.whole_factor))
            continue
        at = _source_coordinates(scaling, coordinate_transformation_mode, crop, real)
        if crop is not None:
            outside.append(along_axis((at < 0) | (at > scaling.size - 1), axis, x.rank))
        is_stretched = bool(antialias) and scaling.up < scaling.down
        if mode == "nearest":
            x = _nearest(x, axis, at, nearest_mode)
        elif mode == "linear" and not is_stretched:
            x = _linear(x, axis, at)
        else:
            shape_of_filter = nn.LINEAR if mode == "linear" else nn.cubic(cubic_coeff_a)
            x = _filtered(x, axis, at, shape_of_filter, scaling if is_stretched else None, bool(exclude_outside))
    for is_outside in outside:
        x = where(is_outside, scalar(extrapolation_value, FLOAT32).cast(x.dtype), x)
    return x if x.dtype == dtype else nn.rounded_to(x, dtype)


@operator("Resize", since=10)
@operator("Upsample", since=9)
def resize_by_scales(x: Value, scales: Ratios, *, mode: str = "nearest", as_sizes: AsSizes) -> Value:
    return resize(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor", as_sizes=as_sizes
    )


@operator("Upsample", since=7)
def upsample(x: Value, *, scales: list[float], mode: str = "nearest", as_sizes: AsSizes) -> Value:
    return resize_by_scales(x, list(map(ratio, scales)), mode=mode, as_sizes=as_sizes)


def _scaled(size: Size, up: Size, down: Size, as_sizes: AsSizes) -> _Scaling:
    """The length is a product of float32s, as in onnxruntime: 41 times 32/41 is then a little less than 32."""
    if isinstance(up, int) and down in (1, 2, 4, 8, 16):
        return _Scaling(size, size * up // down, up, down)
    scale = scalar(up, FLOAT32) / scalar(down, FLOAT32)
    return _Scaling(size, as_sizes((scalar(size, FLOAT32) * scale).cast(INT64))[0], up, down)


def _scalings(
    shape: Sequence[Size], scales: Ratios, sizes: Sizes | None, policy: str, as_sizes: AsSizes
) -> list[_Scaling]:
    if sizes and scales:
        raise InputError("only one of scales and sizes may be given")
    if len(sizes or scales) != len(shape):
        raise InputError(f"{len(shape)} scales or sizes are needed")
    if not sizes:
        return [_scaled(size, *scale, as_sizes) for size, scale in zip(shape, scales, strict=True)]
    scalings = [_Scaling(size, length, length, size) for size, length in zip(shape, sizes, strict=True)]
    if any(length < 0 for length in sizes):
        raise InputError("a size is negative")
    if any(equal(each.size, 0) and not equal(each.length, 0) for each in scalings):
        raise InputError("an empty axis cannot be enlarged")
    if policy == "stretch":
        return scalings
    if policy not in ("not_larger", "not_smaller"):
        raise ModelError(f"the keep_aspect_ratio_policy {policy!r} is not known")
    up, down = sizes[0], shape[0]
    for each in scalings[1:]:
        if (each.up * down < up * each.down) == (policy == "not_larger"):
            up, down = each.up, each.down
    return [_Scaling(size, (2 * size * up + down) // (2 * down), up, down) for size in shape]


def _crops(roi: Value | None, count: int, real: DType) -> Sequence[tuple[Value, Value] | None]:
    """Where each axis starts and ends, as fractions of it. None is for an axis that is known to be whole."""
    if roi is None or equal(roi.size, 0):
        return [None] * count
    require_shape(roi, [2 * count], "the roi")
    known = roi.op.array.tolist() if isinstance(roi.op, p.Constant) else []
    ends = [narrow(roi, 0, place, 1).cast(real) for place in range(2 * count)]
    return [None if known[n::count] == [0, 1] else (ends[n], ends[n + count]) for n in range(count)]


def _source_coordinates(scaling: _Scaling, coordinates: str, crop: tuple[Value, Value] | None, real: DType) -> Value:
    # Multiplying before dividing keeps a coordinate that lies exactly between two elements exact.
    size, length = scaling.size, scaling.length
    at, up, down = iota(length, real), scalar(scaling.up, real), scalar(scaling.down, real)
    match coordinates:
        case "asymmetric":
            return at * down / up
        case "align_corners":
            return at * (size - 1) / max(length - 1, 1)
        case "pytorch_half_pixel" if length <= 1:
            return at
        case "half_pixel" | "pytorch_half_pixel":
            return (at + 0.5) * down / up - 0.5
        case "half_pixel_symmetric":
            return ((at * 2 + (1 - length)) * down / up + (size - 1)) * 0.5
        case "tf_half_pixel_for_nn":
            return (at + 0.5) * down / up
        case "tf_crop_and_resize":
            start, end = crop or (scalar(0, real), scalar(1, real))
            if length <= 1:
                return at + (start + end) * 0.5 * (size - 1)
            inner = start * (size - 1) + at * (end - start) * (size - 1) / (length - 1)
            return where(at < length - 1, inner, end * (size - 1))  # rounding must not push an end of 1 outside
    raise ModelError(f"the coordinate_transformation_mode {coordinates!r} is not known")


def _nearest(x: Value, axis: int, at: Value, rounding: str) -> Value:
    if rounding not in _ROUNDINGS:
        raise ModelError(f"the nearest_mode {rounding!r} is not known")
    function, shift = _ROUNDINGS[rounding]
    return take(x, nn.clamped(apply(function, at + shift), x.shape[axis]), axis)


def _linear(x: Value, axis: int, at: Value) -> Value:
    """What `_filtered` would give, but with no reduction, so that it fuses with its neighbours."""
    at = clip(at, 0, x.shape[axis] - 1)
    first = apply("floor", at)
    low, high = (take(x, nn.clamped(each, x.shape[axis]), axis).cast(at.dtype) for each in (first, apply("ceil", at)))
    weight = along_axis(at - first, axis, x.rank)
    return where(weight > 0, low * (1 - weight) + high * weight, low)


def _filtered(x: Value, axis: int, at: Value, shape: nn.Filter, stretch: _Scaling | None, is_inside: bool) -> Value:
    """`stretch` widens the filter against aliasing, and `is_inside` drops the taps beyond the ends."""
    if stretch is None or equal(stretch.length, 0):
        taps = nn.taps_around(at, shape)
    else:
        reach = ceil_div(shape.radius * stretch.down, stretch.up)
        taps = nn.taps_around(at, shape, reach, scalar(stretch.up, at.dtype) / stretch.down)
    taps = nn.padded(taps, x.shape[axis], "zeros" if is_inside else "border")
    weights = taps.weights / reduce("add", taps.weights, [1])
    terms = nn.weighted(take(x, taps.positions, axis), weights.reshape([*weights.shape, *[1] * (x.rank - axis - 1)]))
    return reduce("add", terms, [axis + 1]).reshape(replaced(x.shape, axis, at.size))
