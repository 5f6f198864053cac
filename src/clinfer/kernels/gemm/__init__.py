"""Batched matrix products: [batch, M, K] times [batch, K, N].

The operands are read through their views. So a convolution is this same kernel, with a view of the input's windows
as its first operand, and the columns are never stored.
"""

from clinfer.codegen.multiply import matrix_type
from clinfer.ir import primitives as p
from clinfer.ir.sizes import estimate
from clinfer.kernels.gemm import cpu, gpu, matrix
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target

_MOST_PLAIN_ROWS = 4  # so few do not repay splitting the other operand into bf16x3


def emit(group: Group, target: Target) -> Launch:
    product = group.anchor
    assert product is not None and isinstance(product.op, p.MatMul)
    kind, (_, rows, depth) = matrix_type(product.dtype, product.op.of_bytes, target), product.inputs[0].shape
    if kind and depth > 0 and (kind != "fp32" or estimate(rows) > _MOST_PLAIN_ROWS):
        return matrix.emit(group, target, kind)
    return (cpu.emit if target.is_cpu else gpu.emit)(group, target)
