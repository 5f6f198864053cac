"""Linear algebra beyond the plain matrix product."""

from collections.abc import Callable

from clinfer.errors import InputError
from clinfer.ir import build
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, apply, full, iota, where
from clinfer.ir.views import along_axis, narrow
from clinfer.nn.indexing import take
from clinfer.nn.reductions import arg_extreme


def as_matrices(multiply: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """A product in which a vector counts as one row on the left, and as one column on the right."""
    if not (a.rank and b.rank):
        raise InputError("a scalar cannot take part in a matrix product")
    y = multiply(a.reshape([1, *a.shape]) if a.rank == 1 else a, b.reshape([*b.shape, 1]) if b.rank == 1 else b)
    *batch, rows, columns = y.shape
    return y.reshape(batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


def project(x: Value, *weights: Value) -> Value:
    """Times the transposes of matrices [outputs, inputs], with the results side by side."""
    return build.matmul(x, build.concat(weights, 0).permute([1, 0]))


def project_chosen(x: Value, stack: Value, choices: Value, *, clamps: bool = False) -> Value:
    """Each row of `x` times the transpose of the matrix that is chosen for it from [matrices, outputs, inputs].

    Choices that cannot be out of range should be clamped, since the host waits for every check.
    """
    rows, depth = x.shape
    y = build.matmul(x.reshape([rows, 1, depth]), take(stack, choices, 0, clamps=clamps).permute([0, 2, 1]))
    return y.reshape([rows, stack.shape[1]])


def determinant(x: Value) -> Value:
    """Of each of a stack of square matrices, by elimination with the largest element of a column as its pivot."""
    if x.rank < 2 or not equal(x.shape[-1], x.shape[-2]):
        raise InputError(f"square matrices are needed, not shape {show(x.shape)}")
    stack, down, across = x.shape[:-2], x.rank - 2, x.rank - 1
    result = full([*stack, 1, 1], 1, x.dtype)
    for size in range(int(x.shape[-1]), 0, -1):
        best = arg_extreme("max", apply("abs", narrow(x, across, 0, 1)), down)
        rows = along_axis(iota(size), down, x.rank)
        swapped = where(apply("equal", rows, 0), best, where(apply("equal", rows, best), 0, rows))
        x = build.gather(x, swapped.broadcast_to([*stack, size, size]), down)
        top, below = narrow(x, down, 0, 1), narrow(x, down, 1, size - 1)
        pivot = narrow(top, across, 0, 1)
        result = result * where(best > 0, -pivot, pivot)
        factors = narrow(below, across, 0, 1) / where(apply("equal", pivot, 0), 1, pivot)
        x = narrow(below, across, 1, size - 1) - factors * narrow(top, across, 1, size - 1)
    return result.reshape(stack)


def inverse(x: Value) -> Value:
    """Of each of a stack of square matrices, by Gauss-Jordan elimination with the same pivots."""
    if x.rank < 2 or not equal(x.shape[-1], x.shape[-2]):
        raise InputError(f"square matrices are needed, not shape {show(x.shape)}")
    size, down, across = int(x.shape[-1]), x.rank - 2, x.rank - 1
    rows = along_axis(iota(size), down, x.rank)
    x = build.concat([x, apply("equal", rows, iota(size)).cast(x.dtype).broadcast_to(x.shape)], across)
    for step in range(size):
        best = arg_extreme("max", where(rows < step, -1, apply("abs", narrow(x, across, step, 1))), down)
        is_pivot = apply("equal", rows, step)
        x = build.gather(
            x, where(is_pivot, best, where(apply("equal", rows, best), step, rows)).broadcast_to(x.shape), down
        )
        top = narrow(x, down, step, 1)
        top = top / narrow(top, across, step, 1)
        x = where(is_pivot, top, x - narrow(x, across, step, 1) * top)
    return narrow(x, across, size, size)
