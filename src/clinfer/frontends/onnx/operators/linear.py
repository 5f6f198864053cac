"""Matrix products and determinants."""

from clinfer.errors import InputError
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir.sizes import show
from clinfer.ir.value import Value
from clinfer.ir.views import move_axis
from clinfer.nn.einsum import einsum
from clinfer.nn.linear import as_matrices, determinant

operator("Det")(determinant)


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return as_matrices(build.matmul, a, b)


@operator("Einsum")
def einstein_sum(*operands: Value, equation: str) -> Value:
    return einsum(equation, operands)


@operator("Gemm", since=7)
def gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if a.rank < 1 or b.rank != 2:
        raise InputError(
            f"B must be a matrix and A no scalar, but they have shapes {show(b.shape)} and {show(a.shape)}"
        )
    y = matmul(move_axis(a, -1, -2) if transA and a.rank > 1 else a, b.permute([1, 0]) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta).broadcast_to(y.shape)
