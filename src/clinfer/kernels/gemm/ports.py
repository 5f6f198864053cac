"""What the schedules share: how they index the operands, and the store hook that they end with."""

from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.storage import sources_of
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.kernels.group import Group
from clinfer.kernels.staging import Operand


def operands_of(product: Value) -> tuple[Operand, Operand]:
    """Both as lines `x` along `k`."""
    (a, b), (batch, rows, columns) = product.inputs, product.shape
    return (
        Operand("a", a, {"batch": batch, "x": rows, "k": a.shape[2]}),
        Operand("b", b, {"batch": batch, "x": columns, "k": a.shape[2]}, lambda i: (i[0], i[2], i[1])),
    )


def store_hook(group: Group, signature: Signature, lanes: int) -> str:
    assert group.anchor is not None
    axes = dict(zip(("batch", "row", "column"), group.anchor.shape, strict=True))
    hook = Hook(signature, "store", axes, vector="column", lanes=lanes, computed=group.computed)
    hook.give(group.anchor, "sum", lanes)
    return group.store(hook, hook.index)


def depth_hook(group: Group, signature: Signature) -> str:
    """How far through K a tile that starts at some row must go."""
    if group.used_rows is None:
        return "#define NEEDED(depth) (depth)\n"
    hook = Hook(signature, "used_rows", {"batch": group.used_rows.size})
    needed = "#define NEEDED(depth) (first_row < used_rows(OPERANDS, batch) ? (depth) : 0)\n"
    return hook.load(group.used_rows, hook.index) + needed


def is_decoded(b: Value) -> bool:
    base = base_of(b)
    sources = sources_of(base) if isinstance(base.op, p.Inline) else [base]
    return any(isinstance(each.op, p.Dequantize) for each in sources)
