"""Picking elements by position."""

from clinfer.ir import build
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value
from clinfer.ir.views import replaced


def take(x: Value, positions: Value, axis: int, *, clamps: bool = False) -> Value:
    """NumPy's `take`: the axis is replaced by the shape of `positions`."""
    axis = x.axis(axis)
    shape = (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :])
    spread = replaced(x.shape, axis, positions.size)
    flat = positions.reshape([positions.size]).reindex(spread, [axes_of(spread)[axis]])
    return build.gather(x, flat, axis, clamps=clamps).reshape(shape)
