"""Dynamic quantisation, and products of bytes."""

from clinfer.frontends.onnx.registry import operator
from clinfer.ir.dtypes import UINT8
from clinfer.ir.value import Value
from clinfer.nn import quantized as nn
from clinfer.nn.linear import as_matrices


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> list[Value]:
    y, scale, zero = nn.quantize_by_range(x, range(x.rank))
    return [y, scale.reshape([]), zero.cast(UINT8).reshape([])]


@operator("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    if a_zero is not None and a_zero.rank == 1:  # one for each row
        a_zero = a_zero.reshape([a_zero.size, 1])
    return as_matrices(lambda a, b: nn.integer_product(a, a_zero, b, b_zero), a, b)
