"""Running sums and products along one axis."""

from clinfer.codegen import scalars
from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir.expr import ceil_div, product
from clinfer.ir.functions import identity
from clinfer.ir.indexing import unflatten
from clinfer.ir.views import replaced
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target

_CPU_LINES_PER_ITEM = 16


def emit(group: Group, target: Target) -> Launch:
    op, (x,), (result,) = group.result.op, group.result.inputs, group.parts
    assert isinstance(op, p.Scan)
    signature, line_shape = group.signature(target, result=result), replaced(x.shape, op.axis, 1)
    lines, element = product(line_shape), signature.type(x.dtype)
    hook = Hook(signature, "advance", {"line": lines, "step": x.shape[op.axis]})
    hook.take(f"{element} before")
    index = replaced(unflatten(hook.index[0], line_shape), op.axis, hook.index[1])
    code = scalars.call(op.function, [scalars.Term("before", x.dtype), hook.body.element(x, index)])
    hook.body.store(result, index, scalars.Term(code, x.dtype))

    per_item = _CPU_LINES_PER_ITEM if target.is_cpu else 1
    settings = {
        "SCALAR": element,
        "IDENTITY": scalars.literal(identity(op.function, x.dtype), x.dtype).code,
        "LINES": lines,
        "LENGTH": x.shape[op.axis],
        "LINES_PER_ITEM": per_item,
    }
    return group.launch(
        signature, "scan/scan.cl", [hook.function(element, f"return {code};")], settings,
        groups=ceil_div(lines, per_item * target.group_size), group_size=target.group_size,
        schedule="lines in order", operations=x.size,
    )  # fmt: skip
