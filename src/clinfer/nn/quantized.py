"""Eight-bit arithmetic: a real number is (byte - zero) * scale."""

from collections.abc import Sequence

from clinfer.errors import InputError, ModelError
from clinfer.ir import build, reference
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT8, INT32, UINT8
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, apply, scalar, where
from clinfer.ir.views import move_axis, pad_axis
from clinfer.nn.activations import clip


def quantize_by_range(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """As uint8, over 255 steps of a range that holds 0; then the scale and the zero, which is a float."""
    low, high = (apply(extreme, build.reduce(extreme, x, axes), 0) for extreme in ("min", "max"))
    scale = where(high > low, (high - low) / 255, 1)
    zero = apply("round", -low / scale)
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
