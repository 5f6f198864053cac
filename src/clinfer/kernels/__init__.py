"""Kernel families. Each has a schedule in Python and its OpenCL C in templates."""

from clinfer.ir import primitives as p
from clinfer.kernels import depthwise, gemm, pointwise, rows
from clinfer.kernels.group import Group
from clinfer.runtime.launch import Launch
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> Launch:
    if group.anchor is not None:
        return (gemm.emit if isinstance(group.anchor.op, p.MatMul) else depthwise.emit)(group, target)
    return (rows.emit if group.reductions else pointwise.emit)(group, target)
