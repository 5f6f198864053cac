"""What the schedules share: how they index the operands, and the store hook that they end with."""

from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.ir.value import Value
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
