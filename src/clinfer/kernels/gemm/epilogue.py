"""The store hook that both schedules end with."""

from clinfer.codegen.hooks import Hook
from clinfer.codegen.signature import Signature
from clinfer.kernels.group import Group


def store_hook(group: Group, signature: Signature, lanes: int) -> str:
    assert group.anchor is not None
    axes = dict(zip(("batch", "row", "column"), group.anchor.shape, strict=True))
    hook = Hook(signature, "store", axes, vector="column", lanes=lanes, computed=group.computed)
    hook.give(group.anchor, "sum", lanes)
    return group.store(hook, hook.index)
