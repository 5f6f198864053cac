"""Kernel families. Each has a schedule in Python and its OpenCL C in templates."""

from clinfer.ir import primitives as p
from clinfer.ir.storage import memory_of
from clinfer.kernels import (
    attention,
    coupling,
    depthwise,
    forest,
    gemm,
    linear_attention,
    pointwise,
    project,
    recurrent,
    roi_align,
    rows,
    scan,
    scatter,
    suppress,
    topk,
)
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.pointwise import decoding
from clinfer.kernels.winograd import cpu as cpu_winograd
from clinfer.kernels.winograd import gpu as gpu_winograd
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> list[Launch]:
    write = group.write
    starts = [pointwise.fill(write, write.inputs[0], target)] if write and memory_of(write) is write else []
    return starts + _by_family(group, target)


def _by_family(group: Group, target: Target) -> list[Launch]:
    match (group.anchor or group.result).op:
        case p.MatMul():
            return [gemm.emit(group, target)]
        case p.Project():
            return [project.emit(group, target)]
        case p.Attention():
            return attention.emit(group, target).with_sequel
        case p.Depthwise():
            return [depthwise.emit(group, target)]
        case p.WinogradOutputs():
            return [gpu_winograd.emit(group, target)]
        case p.Winograd():
            return [cpu_winograd.emit(group, target)]
        case p.LinearAttention():
            return [linear_attention.emit(group, target)]
        case p.Recurrent():
            return recurrent.emit(group, target)
        case p.RoiAlign():
            return [roi_align.emit(group, target)]
        case p.Scatter():
            return scatter.emit(group, target)
        case p.Scan():
            return [scan.emit(group, target)]
        case p.Suppress():
            return [suppress.emit(group, target)]
        case p.Forest():
            return [forest.emit(group, target)]
        case p.Coupling():
            return [coupling.emit(group, target)]
        case p.TopK():
            return topk.emit(group, target)
    if decoding.takes(group, target):
        return [decoding.emit(group, target)]
    return [rows.emit(group, target) if group.reductions else pointwise.emit(group, target)]
