"""Non-maximum suppression of boxes that are in order of merit already."""

from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import ceil_div
from clinfer.kernels.group import Group, scratch
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> Launch:
    (result,), (lines, length) = group.parts, group.result.shape
    signature = group.signature(target, is_kept=result, all_kept=scratch(result.size, INT32))
    corners, candidates, most, limit = group.result.inputs
    signature.read_plainly(corners=corners, candidates=candidates, most=most, limit=limit)
    return group.launch(
        signature, "suppress/suppress.cl", [], {"LINES": lines, "LENGTH": length},
        groups=ceil_div(lines, target.group_size), group_size=target.group_size,
        schedule="lines in order", operations=result.size,
    )  # fmt: skip
