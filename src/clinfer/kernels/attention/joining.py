"""Where work-groups split a query's keys: the memory for what each finds, and the launch that joins it."""

from dataclasses import replace

from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.value import Value
from clinfer.kernels.attention.ports import Attention
from clinfer.kernels.group import scratch
from clinfer.kernels.launch import Launch


def partials_for(attention: Attention, splits: Size) -> Value:
    return scratch(attention.heads * attention.queries * splits * 4 * (attention.value_vectors + 1), FLOAT32)


def join(attention: Attention, partials: Value, splits: Size) -> Launch:
    target = attention.target
    signature, items = attention.group.signature(target), min(64, target.group_size)
    signature.read_plainly(partials=partials)
    launch = attention.launch(
        signature, "gpu_join", [], {"SPLITS": splits, "AT_ONCE": attention.at_once}, group_size=items,
        groups=ceil_div(attention.heads * attention.queries * attention.value_vectors, items) * (1 - 1 // splits),
        schedule="joining a query's splits",
    )  # fmt: skip
    return replace(launch, operations=partials.size, bytes_moved=partials.size * FLOAT32.itemsize)
