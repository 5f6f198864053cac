"""Scatter: one launch copies the data, and a second applies the updates."""

from clinfer.codegen import scalars
from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir.expr import ceil_div, product
from clinfer.ir.indexing import unflatten
from clinfer.ir.views import replaced
from clinfer.kernels import pointwise
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target

_CPU_LINES_PER_ITEM = 1024


def emit(group: Group, target: Target) -> list[Launch]:
    scatter, (result,) = group.result, group.parts
    assert isinstance(scatter.op, p.Scatter)
    (data, positions, updates), axis, function = scatter.inputs, scatter.op.axis, scatter.op.function
    signature = group.signature(target, result=result)
    line_shape = positions.shape if function is None else replaced(positions.shape, axis, 1)
    lines, length = product(line_shape), 1 if function is None else positions.shape[axis]
    hook = Hook(signature, "update", {"line": lines, "step": length})
    index = unflatten(hook.index[0], line_shape)
    index = replaced(index, axis, index[axis] + hook.index[1])
    destination, term = hook.body.addressed(scatter, index), hook.body.element(updates, index)
    if function is not None:
        term = scalars.Term(scalars.call(function, [hook.body.element(result, destination), term]), term.dtype)
    hook.body.store(result, destination, term)

    per_item = _CPU_LINES_PER_ITEM if target.is_cpu else 1
    update = group.launch(
        signature, "scatter/scatter.cl", [hook.function("void")],
        {"LINES": lines, "LENGTH": length, "LINES_PER_ITEM": per_item},
        groups=ceil_div(lines, per_item * target.group_size), group_size=target.group_size,
        schedule="each update alone" if function is None else "lines in order",
    )  # fmt: skip
    return [pointwise.fill(result, data, target), update]
