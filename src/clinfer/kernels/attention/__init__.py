"""Attention with an online softmax: keys are taken in blocks, and no score reaches memory.

Many queries go in tiles, which share each key that they load. A few, as in decoding, each walk the keys alone.
"""

from clinfer.ir.sizes import estimate
from clinfer.kernels.attention import cpu, gpu, matrix
from clinfer.kernels.attention.ports import Attention
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target

_MOST_LONE_QUERIES = 4


def emit(group: Group, target: Target) -> Launch:
    attention = Attention(group, target)
    are_few = estimate(attention.queries) <= _MOST_LONE_QUERIES
    if target.is_cpu:
        return cpu.row(attention) if are_few else cpu.tiles(attention)
    takes_matrices = target.precision == "fp16" and not attention.op.skips_hidden
    faster, portable = (matrix.heads, gpu.row) if are_few else (matrix.tiles, gpu.tiles)
    return (takes_matrices and faster(attention)) or portable(attention)
