"""Interpolation filters, and reading a tensor between its elements. A coordinate counts elements from 0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clinfer.errors import ModelError
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, FLOAT64, INT32, DType, highest, lowest
from clinfer.ir.expr import Size
from clinfer.ir.value import Value, apply, full, iota, where
from clinfer.nn.activations import clip, relu


@dataclass(frozen=True)
class Filter:
    radius: int
    weight: Callable[[Value], Value]  # of an element at some distance


@dataclass(frozen=True)
class Taps:
    """The elements that make up each sample, listed along the last axis."""

    positions: Value
    weights: Value


LINEAR = Filter(1, lambda distance: relu(1 - distance))


def cubic(a: float) -> Filter:
    """Keys' filter, whose slope at distance 1 is `a`. As factors, it is exactly 0 at the other whole distances."""

    def weight(d: Value) -> Value:
        near, far = (d - 1) * (((a + 2) * d - 1) * d - 1), a * (d - 1) * (d - 2) * (d - 2)
        return where(d < 1, near, where(d < 2, far, 0))

    return Filter(2, weight)


def working_type(dtype: DType) -> DType:
    """A float type that holds every value of `dtype`, and coordinates too."""
    return FLOAT32 if dtype.itemsize < 4 or dtype == FLOAT32 else FLOAT64


def rounded_to(x: Value, dtype: DType) -> Value:
    """Back from the working type. Integers saturate, since a cubic filter overshoots."""
    if dtype.kind not in "iu":
        return x.cast(dtype)
    return where(x >= float(highest(dtype)), highest(dtype), apply("max", apply("round", x), lowest(dtype)).cast(dtype))


def unsqueezed(x: Value) -> Value:
    return x.reshape([*x.shape, 1])


def taps_around(at: Value, shape: Filter, reach: Size | None = None, squeeze: Value | None = None) -> Taps:
    """`reach` elements on each side of each coordinate, with their distances multiplied by `squeeze`."""
    at, reach = unsqueezed(at), shape.radius if reach is None else reach
    positions = apply("floor", at) + (iota(2 * reach, at.dtype) - (reach - 1))
    distances = apply("abs", positions - at)
    return Taps(positions, shape.weight(distances if squeeze is None else distances * squeeze))


def nearest_tap(at: Value) -> Taps:
    return Taps(unsqueezed(apply("round", at)), full([*at.shape, 1], 1, at.dtype))


def clamped(positions: Value, size: Size) -> Value:
    """Whole coordinates as indices that lie inside an axis, even if they were NaN."""
    return clip(where(positions > 0, apply("min", positions, size), 0).cast(INT32), None, size - 1)


def padded(taps: Taps, size: Size, padding: str, *, mirrors_on_elements: bool = False) -> Taps:
    """Taps that are indices into an axis, which "zeros", its "border" or its "reflection" continue."""
    positions, weights = taps.positions, taps.weights
    if padding == "zeros":
        weights = where((positions >= 0) & (positions < size), weights, 0)
    elif padding == "reflection":
        period = max(2 * size - 2, 1) if mirrors_on_elements else 2 * size
        positions = positions - apply("floor", positions / period) * period
        positions = apply("min", positions, (period if mirrors_on_elements else period - 1) - positions)
    elif padding != "border":
        raise ModelError(f"the padding_mode {padding!r} is not known")
    return Taps(clamped(positions, size), weights)


def combined(axes: Sequence[Taps], sizes: Sequence[Size]) -> Taps:
    """Every combination of a tap from each axis, as indices into those axes flattened."""

    def outer(function: str, a: Value, b: Value) -> Value:
        pairs = apply(function, unsqueezed(a), b.reshape([*b.shape[:-1], 1, b.shape[-1]]))
        return pairs.reshape([*pairs.shape[:-2], a.shape[-1] * b.shape[-1]])

    taps = axes[0]
    for axis, size in zip(axes[1:], sizes[1:], strict=True):
        taps = Taps(outer("add", taps.positions * size, axis.positions), outer("mul", taps.weights, axis.weights))
    return taps


def weighted(elements: Value, weights: Value) -> Value:
    """Their product, except that an infinity or a NaN with no weight counts for nothing."""
    return where(apply("equal", weights, 0), 0, elements.cast(weights.dtype) * weights)


def sample(x: Value, taps: Taps) -> Value:
    """[B, elements, C] read at [B, samples, taps], which gives [B, samples, C]."""
    (batch, samples, count), channels = taps.positions.shape, x.shape[2]
    positions = taps.positions.reshape([batch, samples * count, 1]).broadcast_to([batch, samples * count, channels])
    elements = build.gather(x, positions, 1).reshape([batch, samples, count, channels])
    return build.reduce("add", weighted(elements, unsqueezed(taps.weights)), [2]).reshape([batch, samples, channels])
