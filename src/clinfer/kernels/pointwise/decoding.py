"""Decodes a product's packed weights into memory, on a GPU."""

from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir.expr import ceil_div, is_multiple
from clinfer.ir.views import base_of
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target

_RUN, _LANES = 32, 4


def takes(group: Group, target: Target) -> bool:
    """Whether it only copies such weights, as [batch, K, N]."""
    result = group.result
    is_copy = all(isinstance(each.op, p.Copy | p.Cast) for each in group.computed) and not group.write
    is_packed = any(isinstance(base_of(each).op, p.Dequantize) for value in group.computed for each in value.inputs)
    return is_copy and is_packed and result.rank == 3 and is_multiple(result.shape[1], _RUN) and not target.is_cpu


def emit(group: Group, target: Target) -> Launch:
    (batch, depth, columns), signature = group.result.shape, group.signature(target)
    axes = {"batch": batch, "run": depth // _RUN, "k": _RUN, "column": columns}
    hook = Hook(signature, "decode", axes, vector="column", lanes=_LANES, computed=group.computed)
    matrix, run, k, column = hook.index
    vectors = ceil_div(columns, _LANES)
    return group.launch(
        signature, "pointwise/decoding.cl", [group.store(hook, (matrix, run * _RUN + k, column))],
        {"BATCH": batch, "RUNS": depth // _RUN, "RUN": _RUN, "VECTORS": vectors},
        groups=ceil_div(batch * (depth // _RUN) * vectors, target.group_size), group_size=target.group_size,
        schedule=f"decoding runs of {_RUN}",
    )  # fmt: skip
