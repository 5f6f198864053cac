"""Matrix products."""

from clinfer.errors import InputError
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.sizes import show
from clinfer.ir.value import Value


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    """As NumPy's: a vector counts as one row on the left, and as one column on the right."""
    y = build.matmul(a.reshape([1, *a.shape]) if a.rank == 1 else a, b.reshape([*b.shape, 1]) if b.rank == 1 else b)
    *batch, rows, columns = y.shape
    return y.reshape(batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))


@operator("Gemm", since=7)
def gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if (a.rank, b.rank) != (2, 2):
        raise InputError(f"two matrices are needed, not shapes {show(a.shape)} and {show(b.shape)}")
    y = build.matmul(a.permute([1, 0]) if transA else a, b.permute([1, 0]) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta).broadcast_to(y.shape)
