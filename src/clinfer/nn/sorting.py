"""The largest or smallest elements along an axis, in order."""

from clinfer.errors import InputError
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.expr import Size, product
from clinfer.ir.sizes import current
from clinfer.ir.value import Value
from clinfer.ir.views import move_axis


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
