"""Batched matrix products: [batch, M, K] times [batch, K, N].

The operands are read through their views. So a convolution is this same kernel, with a view of the input's windows
as its first operand, and the columns are never stored.
"""

from clinfer.kernels.gemm import cpu, gpu
from clinfer.kernels.group import Group
from clinfer.runtime.launch import Launch
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> Launch:
    return (cpu.emit if target.is_cpu else gpu.emit)(group, target)
