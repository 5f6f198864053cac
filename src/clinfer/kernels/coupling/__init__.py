"""Pairwise coupling, which gives a support vector machine's probabilities."""

from clinfer.ir.expr import ceil_div
from clinfer.kernels.group import Group, scratch
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> Launch:
    (result,), (pairs,), (rows, classes) = group.parts, group.result.inputs, group.result.shape
    signature = group.signature(target, result=result, all_products=scratch(result.size, result.dtype))
    signature.read_plainly(pairs=pairs)
    return group.launch(
        signature, "coupling/coupling.cl", [], {"ROWS": rows, "CLASSES": classes},
        groups=ceil_div(rows, target.group_size), group_size=target.group_size,
        schedule="a row an item", operations=32 * pairs.size,
    )  # fmt: skip
