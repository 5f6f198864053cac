"""Running sums and products, and what is built on them."""

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT64
from clinfer.ir.expr import ceil_div
from clinfer.ir.functions import identity
from clinfer.ir.value import Value, apply, full, iota, where
from clinfer.ir.views import narrow, pad_axis, replaced, split_axis

_CHUNK = 256  # a work-item walks a line, so a long one is cut into chunks whose totals are scanned in turn


def cumulative(function: str, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    axis, nothing = x.axis(axis), identity(function, x.dtype)
    length = x.shape[axis]
    if 0 in x.shape:
        return x
    if reverse:
        mirrored = cumulative(function, narrow(x, axis, length - 1, length, -1), axis, exclusive=exclusive)
        return narrow(mirrored, axis, length - 1, length, -1)
    if exclusive:
        x = pad_axis(x, axis, 1, -1, nothing)
    if length <= 16 * _CHUNK:
        return build.parts(Value(p.Scan(function, axis), [x], x.shape, x.dtype))[0]
    chunks = ceil_div(length, _CHUNK)
    within = split_axis(pad_axis(x, axis, 0, chunks * _CHUNK - length, nothing), axis, chunks, _CHUNK)
    within = cumulative(function, within, axis + 1)
    before = cumulative(function, narrow(within, axis + 1, _CHUNK - 1, 1), axis, exclusive=True)
    return narrow(apply(function, before, within).reshape(replaced(x.shape, axis, chunks * _CHUNK)), axis, 0, length)


def true_first(flags: Value) -> tuple[Value, Value]:
    """All places of a vector, those of the true flags first and in order; and how many of those there are."""
    ones, places = flags.cast(INT64), iota(flags.size)
    before = cumulative("add", ones, 0, exclusive=True)
    destinations = where(flags, before, before - places + (flags.size - 1))
    return build.scatter(full(flags.shape, 0, INT64), destinations, places, 0), build.reduce("add", ones, [0]).reshape(
        []
    )
