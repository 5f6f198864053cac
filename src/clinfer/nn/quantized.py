"""Quantised arithmetic: a real number is (code - zero) * scale. Products take codes that are bytes."""

from collections.abc import Sequence
from dataclasses import replace

from clinfer.errors import InputError, ModelError
from clinfer.ir import build, reference
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT8, INT32, UINT8, DType, highest, lowest
from clinfer.ir.expr import product
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, apply, full, iota, scalar, where
from clinfer.ir.views import along_axis, move_axis, narrow, pad, pad_axis, split_axis, windows
from clinfer.nn import casts
from clinfer.nn.activations import clip


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def to_codes(steps: Value, zero: Value | None, dtype: DType, *, saturate: bool = True) -> Value:
    """The nearest codes to real numbers that were divided by their scale already, as float32."""
    if is_integer(dtype):
        steps = apply("round", steps)
    if zero is not None:
        steps = steps + zero.cast(FLOAT32)
    if is_integer(dtype):
        steps = clip(steps, lowest(dtype), highest(dtype))
    return casts.cast(steps, dtype, saturate=saturate)


def from_codes(codes: Value, zero: Value | None) -> Value:
    """The inverse of `to_codes`."""
    wide = INT32 if is_integer(codes.dtype) else FLOAT32
    return (codes.cast(wide) if zero is None else codes.cast(wide) - zero.cast(wide)).cast(FLOAT32)


def dequantize(codes: Value, scale: Value, zero: Value | None) -> Value:
    """As float32. `nn.qdq` looks for exactly this form."""
    return from_codes(codes, zero) * scale.cast(FLOAT32)


def quantize_by_range(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """As uint8, over 255 steps of a range that holds 0; then the scale and the zero, which is a float."""
    low, high = (apply(extreme, build.reduce(extreme, x, axes), 0) for extreme in ("min", "max"))
    scale = where(high > low, (high - low) / 255, 1)
    # As one value, so that one kernel finds both.
    both = where(along_axis(iota(2), 0, x.rank + 1) > 0, apply("round", -low / scale), scale).copy()
    scale, zero = (narrow(both, 0, place, 1).reshape(low.shape) for place in range(2))
    return clip(apply("round", x / scale) + zero, 0, 255).cast(UINT8), scale, zero


def quantize_weights(weights: Value, factors: Value, input_axis: int) -> tuple[Value, Value]:
    """The weights times the factors as int8, and their int32 sums over the input axis, which keeps size 1.

    The sums are what takes the activations' zero out of a product afterwards, rather than in its inner loop.
    """
    scaled = weights * factors
    scaled = build.require(scaled, apply("equal", scaled, scaled), "a weight times its scale is NaN")
    quantized = clip(apply("round", scaled), -128, 127).cast(INT8)
    return quantized, build.reduce("add", quantized.cast(INT32), [input_axis])


def with_type(x: Value, zero: Value | None, signed: bool) -> tuple[Value, Value]:
    """The same numbers as int8 or uint8, and the int32 zero that then goes with them."""
    if x.dtype not in (INT8, UINT8):
        raise ModelError(f"int8 or uint8 is needed, not {x.dtype}")
    wanted, zero = INT8 if signed else UINT8, scalar(0, INT32) if zero is None else zero.cast(INT32)
    shift = -128 if signed else 128
    return (x, zero) if x.dtype == wanted else ((x.cast(INT32) + shift).cast(wanted), zero + shift)


def is_known_zero(value: Value) -> bool:
    return value.is_constant and not reference.evaluate([value])[0].any()


def as_words(x: Value, axis: int) -> Value:
    """Bytes in fours along an axis, as the int32 words that a product of bytes takes."""
    x = move_axis(x, axis, -1)
    stored = pad_axis(x, x.rank - 1, 0, -x.shape[-1] % 4).copy()
    return move_axis(Value(p.Words(), [stored], [*x.shape[:-1], stored.shape[-1] // 4], INT32), -1, axis)


def integer_product(
    a: Value, a_zero: Value | None, b: Value, b_zero: Value | None, b_sums: Value | None = None
) -> Value:
    """(a - a_zero) @ (b - b_zero) in int32, for matrices of bytes."""
    (a, a_zero), (b, b_zero) = with_type(a, a_zero, signed=False), with_type(b, b_zero, signed=True)
    if not equal(a.shape[-1], b.shape[-2]):
        raise InputError(f"cannot multiply matrices of shapes {show(a.shape)} and {show(b.shape)}")
    result = build.matmul(as_words(a, -1), as_words(b, -2), of_bytes=True)
    if not is_known_zero(a_zero):
        result = result - a_zero * (b_sums or build.reduce("add", b.cast(INT32), [-2]))
    if not is_known_zero(b_zero):
        result = result - b_zero * (build.reduce("add", a.cast(INT32), [-1]) - a_zero * a.shape[-1])
    return result


def integer_conv(
    x: Value, x_zero: Value | None, weights: Value, weights_zero: Value | None, window: p.Window, groups: int
) -> Value:
    """x - x_zero filtered by weights - weights_zero in int32, for bytes. Each filter may have a zero of its own."""
    shape = build.conv(x, weights.cast(x.dtype), None, window, groups).shape  # which checks that they fit
    (x, x_zero), (weights, zeros) = with_type(x, x_zero, signed=False), with_type(weights, weights_zero, signed=True)
    rank, filters, channels = x.rank, int(shape[1]), int(weights.shape[1])
    if x_zero.size != 1 or not (zeros.size == 1 or equal(zeros.size, filters)):
        raise InputError(f"the input needs one zero point, and the weights one or {filters}")
    x_zero = x_zero.reshape([])
    if channels == 1:  # there are no four channels to make a word of
        return build.conv(
            x.cast(INT32) - x_zero, weights.cast(INT32) - along_axis(zeros, 0, rank), None, window, groups
        )

    x, none = _padded_with(x, x_zero, window), (0,) * (rank - 2)
    window = replace(window, before=none, after=none)
    x, extra = x.reshape([x.shape[0], groups, channels, *x.shape[2:]]), -channels % 4
    whole_words = pad_axis(x, 2, 0, extra).reshape([x.shape[0], groups * (channels + extra), *x.shape[3:]])
    result = build.conv(whole_words.cast(INT32), pad_axis(weights, 1, 0, extra).cast(INT32), None, window, groups)
    if not is_known_zero(x_zero):
        result = result - x_zero * along_axis(build.reduce("add", weights.cast(INT32), range(1, rank)), 1, rank)
    if not is_known_zero(zeros):
        pixels = build.reduce("add", x.cast(INT32), [2]).reshape([*x.shape[:2], *x.shape[3:]])
        sums = build.reduce("add", windows(pixels, window), range(rank, 2 * rank - 2))
        sums = sums.reshape([shape[0], groups, 1, *shape[2:]]) - x_zero * product(weights.shape[1:])
        zeros = split_axis(
            along_axis(zeros, 1, rank).broadcast_to([1, filters, *[1] * (rank - 2)]), 1, groups, filters // groups
        )
        result = result - (sums * zeros).reshape(shape)
    return result


def _padded_with(x: Value, zero: Value, window: p.Window) -> Value:
    """A pad stands for the real number 0, whose code may be known only when the model runs."""
    before, after = (0, 0, *window.before), (0, 0, *window.after)
    if all(size == 0 for size in before + after):
        return x
    return where(pad(full(x.shape, 1, UINT8), before, after) > 0, pad(x, before, after), zero.cast(x.dtype))
