"""The largest or smallest elements along an axis, in order."""

from clinfer.errors import InputError
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import Size, product
from clinfer.ir.sizes import current
from clinfer.ir.value import Value, apply, full, where
from clinfer.ir.views import move_axis
from clinfer.nn.indexing import take


def top_k(x: Value, k: Size, axis: int, *, largest: bool) -> list[Value]:
    """Their values and their int64 positions. With k as long as the axis, this is a stable sort."""
    *outer, length = move_axis(x, axis, -1).shape
    if not 0 <= k <= length:
        raise InputError(
            f"k is {current(k)}, but must be from 0 to the size of axis {axis}, which is {current(length)}"
        )
    rows = move_axis(x, axis, -1).reshape([product(outer), length])
    whole = Value(p.TopK(largest), [rows], [rows.shape[0], k], x.dtype)
    return [move_axis(part.reshape([*outer, k]), -1, axis) for part in build.parts(whole)]


def search(ordered: Value, x: Value) -> Value:
    """For each element, the last place in a sorted vector whose element is no greater, or else 0."""
    places, last = full(x.shape, 0, INT32), int(ordered.size) - 1
    for power in reversed(range(last.bit_length())):
        tried = apply("min", places + 2**power, last)
        places = where(take(ordered, tried, 0, clamps=True) <= x, tried, places)
    return places
