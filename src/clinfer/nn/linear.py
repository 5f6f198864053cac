"""Matrix products with NumPy's rules for vectors."""

from collections.abc import Callable

from clinfer.errors import InputError
from clinfer.ir.value import Value


def as_matrices(multiply: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """A product in which a vector counts as one row on the left, and as one column on the right."""
    if not (a.rank and b.rank):
        raise InputError("a scalar cannot take part in a matrix product")
    y = multiply(a.reshape([1, *a.shape]) if a.rank == 1 else a, b.reshape([*b.shape, 1]) if b.rank == 1 else b)
    *batch, rows, columns = y.shape
    return y.reshape(batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))
