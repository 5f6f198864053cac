"""Statistics over axes, and the layers that normalise by them. Reduced axes keep size 1."""

import math
from collections.abc import Sequence

from clinfer.ir.build import reduce
from clinfer.ir.dtypes import FLOAT64, INT64, highest
from clinfer.ir.expr import product
from clinfer.ir.value import Value, apply, iota, where
from clinfer.ir.views import along_axis


def mean(x: Value, axes: Sequence[int]) -> Value:
    return reduce("add", x, axes) / product(x.shape[axis] for axis in {x.axis(axis) for axis in axes})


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
    real = x if x.dtype.kind == "f" else x.cast(FLOAT64)
    largest = reduce("max", real, axes)
    shift = where(apply("abs", largest) < math.inf, largest, 0)
    return (apply("log", reduce("add", apply("exp", real - shift), axes)) + shift).cast(x.dtype)


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """The input with mean 0 and variance 1, then its mean and the inverse of its standard deviation."""
    centre = mean(x, axes)
    centred = x - centre
    inverse_deviation = 1 / apply("sqrt", mean(centred * centred, axes) + epsilon)
    return centred * inverse_deviation, centre, inverse_deviation


def rms_norm(x: Value, epsilon: float) -> Value:
    """Along the last axis. A product with quantised weights knows this form, and takes it in."""
    return x * (1 / apply("sqrt", mean(x * x, [-1]) + epsilon))


def arg_extreme(function: str, x: Value, axis: int, *, last: bool = False) -> Value:
    """Where the "max" or "min" lies along an axis. A NaN counts as either, as in NumPy."""
    axis = x.axis(axis)
    is_extreme = apply("equal", x, reduce(function, x, [axis])) | ~apply("equal", x, x)
    positions = along_axis(iota(x.shape[axis]), axis, x.rank)
    return reduce("max" if last else "min", where(is_extreme, positions, -1 if last else highest(INT64)), [axis])
