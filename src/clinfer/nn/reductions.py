"""Statistics over axes, and the layers that normalise by them. Reduced axes keep size 1."""

import math
from collections.abc import Sequence

from clinfer.ir.build import reduce, require
from clinfer.ir.dtypes import FLOAT32, INT64, UINT64
from clinfer.ir.expr import product
from clinfer.ir.sizes import current
from clinfer.ir.value import Value, apply, iota, where
from clinfer.ir.views import along_axis


def mean(x: Value, axes: Sequence[int]) -> Value:
    """That of integers is cut towards 0, and is exact however large their sum."""
    count = product(x.shape[axis] for axis in {x.axis(axis) for axis in axes})
    if x.dtype.kind == "f":
        return reduce("add", x, axes) / count
    if x.dtype.itemsize < 8:
        return (reduce("add", x.cast(INT64), axes) / count).cast(x.dtype)
    left_over = reduce("add", apply("rem", x, count), axes)
    whole, rest = reduce("add", x / count, axes) + left_over / count, apply("rem", left_over, count)
    return whole - ((whole > 0) & (rest < 0)).cast(x.dtype) + ((whole < 0) & (rest > 0)).cast(x.dtype)


def l2_norm(x: Value, axes: Sequence[int]) -> Value:
    """That of integers is rounded down, and is exact."""
    if x.dtype.kind == "f":
        return apply("sqrt", reduce("add", x * x, axes))
    wide, estimate = x.cast(UINT64), l2_norm(x.cast(FLOAT32), axes)
    squares = require(reduce("add", wide * wide, axes), estimate < 4e9, "a norm of integers is over 4,000,000,000")
    root = apply("sqrt", squares.cast(FLOAT32)).cast(UINT64)
    root = (root + squares / root) / 2  # one step of Newton's method leaves it right, or 1 too large
    return (root - (root * root > squares).cast(UINT64)).cast(x.dtype)


def log_sum(x: Value, axes: Sequence[int]) -> Value:
    return apply("log", reduce("add", x if x.dtype.kind == "f" else x.cast(FLOAT32), axes)).cast(x.dtype)


def softmax(x: Value, axis: int) -> Value:
    powers = apply("exp", x - reduce("max", x, [axis]))
    return powers * (1 / reduce("add", powers, [axis]))


def log_softmax(x: Value, axis: int) -> Value:
    shifted = x - reduce("max", x, [axis])
    # Summing the others apart from the largest keeps a log-probability near 0 from rounding to 0.
    is_largest = apply("equal", shifted, 0)
    others = reduce("add", where(is_largest, 0, apply("exp", shifted)), [axis])
    return shifted - apply("log1p", others + (reduce("add", is_largest.cast(x.dtype), [axis]) - 1))


def log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    largest = reduce("max", x, axes)
    if x.dtype.kind == "f":
        shift = where(apply("abs", largest) < math.inf, largest, 0)
        return apply("log", reduce("add", apply("exp", x - shift), axes)) + shift
    # The distance to the largest always fits as unsigned, and is all that needs to be a float.
    distances = (largest.cast(UINT64) - x.cast(UINT64)).cast(FLOAT32)
    above = apply("log", reduce("add", apply("exp", -distances), axes))
    floor = largest + above.cast(x.dtype)
    return floor + ((floor < 0) & (above > apply("floor", above))).cast(x.dtype)


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """The input with mean 0 and variance 1, then its mean and the inverse of its standard deviation."""
    centre = mean(x, axes)
    centred = x - centre
    inverse_deviation = 1 / apply("sqrt", mean(centred * centred, axes) + epsilon)
    return centred * inverse_deviation, centre, inverse_deviation


def standardize_groups(x: Value, groups: int, epsilon: float) -> Value:
    """[N, C, *spatial] with mean 0 and variance 1 in each group of channels.

    Each channel is summed on its own first, which reads whole vectors whether or not the channels lie last.
    """
    images, channels, *spatial = x.shape
    count = channels // groups * product(spatial)
    longest = max(range(2, x.rank), key=lambda axis: current(x.shape[axis]), default=None)

    def group_mean(y: Value) -> Value:
        sums = y if longest is None else reduce("add", y, [longest])
        return reduce("add", sums.reshape([images, groups, product(sums.shape[1:]) // groups]), [2]) / count

    def by_channel(y: Value) -> Value:
        repeated = y.broadcast_to([images, groups, channels // groups]).copy()
        return repeated.reshape([images, channels, *[1] * len(spatial)])

    centre = by_channel(group_mean(x))
    deviations = centre - x  # not the difference below, which would be stored if two kernels shared it
    return (x - centre) * by_channel(1 / apply("sqrt", group_mean(deviations * deviations) + epsilon))


def rms_norm(x: Value, epsilon: float) -> Value:
    """Along the last axis. A product with quantised weights knows this form, and takes it in."""
    return x * (1 / apply("sqrt", mean(x * x, [-1]) + epsilon))


def arg_extreme(function: str, x: Value, axis: int, *, last: bool = False) -> Value:
    """Where the "max" or "min" lies along an axis. A NaN counts as either, as in NumPy."""
    axis = x.axis(axis)
    is_extreme = apply("equal", x, reduce(function, x, [axis])) | ~apply("equal", x, x)
    positions = along_axis(iota(x.shape[axis]), axis, x.rank)
    return reduce("max" if last else "min", where(is_extreme, positions, -1 if last else x.shape[axis]), [axis])
