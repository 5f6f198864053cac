"""What the schedules share: their hooks, and C for a transform."""

from clinfer.codegen.hooks import Hook
from clinfer.codegen.scalars import literal
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.dtypes import FLOAT32, Array
from clinfer.ir.expr import ceil_div
from clinfer.ir.value import Value
from clinfer.kernels.group import Group

_AXES = ("image", "y", "x", "channel")


def load_input(signature: Signature, conv: Value, lanes: int) -> str:
    """Padded to whole patches."""
    assert isinstance(conv.op, p.Winograd)
    x, tile, before = conv.inputs[0], conv.op.tile, (0, *conv.op.window.before, 0)
    shape = conv.shape[0], *(ceil_div(size, tile) * tile + 2 for size in conv.shape[1:3]), x.shape[3]
    seen = views.pad(x, before, [size - own - low for size, own, low in zip(shape, x.shape, before, strict=True)])
    hook = Hook(signature, "load_input", dict(zip(_AXES, shape, strict=True)), vector="channel", lanes=lanes)
    return hook.load(seen, hook.index, past_end=0)


def load_tap(signature: Signature, taps: Value) -> str:
    axes = dict(zip(("tap", "c", "m"), taps.shape, strict=True))
    hook = Hook(signature, "load_tap", axes, vector="m", lanes=signature.target.lanes)
    return hook.load(taps, hook.index)


def store(signature: Signature, group: Group) -> str:
    assert group.anchor is not None
    axes, lanes = dict(zip(_AXES, group.anchor.shape, strict=True)), signature.target.lanes
    hook = Hook(signature, "store", axes, vector="channel", lanes=lanes, computed=group.computed)
    hook.give(group.anchor, "sum", lanes)
    return group.store(hook, hook.index)


def sums(matrix: Array) -> list[str]:
    """C for each element of the matrix times the array `from`."""
    return [
        " + ".join(f"{literal(factor, FLOAT32).code} * from[{n}]" for n, factor in enumerate(row) if factor)
        for row in matrix
    ]
