"""RoiAlign. How many samples a bin has depends on its region, so its loops are bounded by data."""

from clinfer.codegen import scalars
from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir.expr import ceil_div
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.staging import Operand
from clinfer.kernels.vectors import lanes_for
from clinfer.runtime.target import Target


def emit(group: Group, target: Target) -> Launch:
    op, (x, boxes, images), (result,) = group.result.op, group.result.inputs, group.parts
    assert isinstance(op, p.RoiAlign)
    (regions, rows, columns, channels), signature = result.shape, group.signature(target, result=result)
    signature.read_plainly(boxes=boxes, images=images)
    lanes = lanes_for(channels, target)
    pixels = Operand("pixel", x, dict(zip(("image", "y", "x", "channel"), x.shape, strict=True)))
    axes = dict(zip(("region", "row", "column", "channel"), result.shape, strict=True))
    hook = Hook(signature, "store", axes, vector="channel", lanes=lanes)
    hook.give(group.result, "pooled", lanes)
    hooks = [pixels.loader(signature, "channel", lanes, ends_in_zeros=False), hook.store(group.result, hook.index)]

    bins, vectors = regions * rows * columns, ceil_div(channels, lanes)
    items_per_bin = 1 if target.is_cpu else vectors
    terms = [scalars.Term(name, x.dtype, lanes) for name in ("(a)", "(b)")]
    settings = {
        "SCALAR": signature.type(x.dtype), "VECTOR": signature.type(x.dtype, lanes), "HEIGHT": x.shape[1],
        "WIDTH": x.shape[2], "BINS": bins, "ROWS": rows, "COLUMNS": columns, "VECTORS": vectors,
        "ITEMS_PER_BIN": items_per_bin, "SAMPLES": op.samples, "TAKES_MAXIMUM": int(op.takes_maximum),
        "COMBINE(a, b)": f"({scalars.call('max' if op.takes_maximum else 'add', terms)})",
    }  # fmt: skip
    return group.launch(
        signature, "roi_align/roi_align.cl", hooks, settings,
        groups=ceil_div(bins * items_per_bin, target.group_size), group_size=target.group_size,
        schedule=f"{lanes} lanes", operations=8 * max(op.samples, 1) ** 2 * result.size,
    )  # fmt: skip
