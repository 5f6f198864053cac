"""The GPU schedule: work-group tiles staged in local memory."""

from clinfer.codegen.body import LANE
from clinfer.codegen.hooks import Hook
from clinfer.codegen.multiply import multiply_add
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.dtypes import computed_as
from clinfer.ir.expr import Size, ceil_div, stride, variable
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.kernels.gemm import tiles
from clinfer.kernels.gemm.epilogue import store_hook
from clinfer.kernels.group import Group
from clinfer.runtime.launch import Launch
from clinfer.runtime.target import Target

_LANES = 4


def emit(group: Group, target: Target) -> Launch:
    product, signature = group.anchor, group.signature(target)
    assert product is not None and isinstance(product.op, p.MatMul)
    (a, b), (batch, rows, columns) = product.inputs, product.shape
    depth = a.shape[2]
    problem = tiles.Problem(estimate(batch), estimate(rows), estimate(columns), estimate(depth))
    tile = tiles.choose(problem, computed_as(product.dtype).itemsize, target)

    a_along_k, load_a = _loader(signature, "load_a", a, depth, k_axis=2)
    b_along_k, load_b = _loader(signature, "load_b", b, depth, k_axis=1)
    settings = {
        "SCALAR": signature.type(product.dtype),
        "VECTOR": signature.type(product.dtype, _LANES),
        **multiply_add(signature, _LANES, product.op.of_bytes),
        "ROWS": rows,
        "COLUMNS": columns,
        "DEPTH": depth,
        "TILE_ROWS": tile.rows,
        "TILE_COLUMNS": tile.columns,
        "TILE_DEPTH": tile.depth,
        "ITEM_ROWS": tile.item_rows,
        "ITEM_COLUMNS": tile.item_columns,
        "SLICES": tile.slices,
        "SHARED_VECTORS": tile.shared_elements // _LANES,
        "a_along_k": a_along_k,
        "b_along_k": b_along_k,
        "is_split": tile.slices > 1,
    }
    return group.launch(
        signature, "gemm/gpu.cl", [load_a, load_b, store_hook(group, signature, _LANES)], settings,
        groups=batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns), group_size=tile.items,
        schedule=str(tile), operations=(8 if product.op.of_bytes else 2) * product.size * depth,
    )  # fmt: skip


def _loader(signature: Signature, name: str, operand: Value, depth: Size, k_axis: int) -> tuple[bool, str]:
    """A hook that reads vectors in the direction in which the operand lies in memory, and whether that is along k."""
    axes = {"batch": operand.shape[0], "x": operand.shape[3 - k_axis], "k": depth}
    preferred, other = ("k", "x") if k_axis == 2 else ("x", "k")

    def ordered(batch: Size, x: Size, k: Size) -> tuple[Size, ...]:
        return (batch, x, k) if k_axis == 2 else (batch, k, x)

    def is_contiguous(along: str) -> bool:
        index = {axis: variable(axis, extent) for axis, extent in axes.items()}
        index[along] = _LANES * variable(along, ceil_div(axes[along], _LANES)) + variable(LANE, _LANES)
        return stride(views.access(operand, ordered(*index.values())).offset, LANE) == 1

    along = other if not is_contiguous(preferred) and is_contiguous(other) else preferred
    hook = Hook(signature, name, axes, vector=along, lanes=_LANES)
    return along == "k", hook.load(operand, ordered(*hook.index), past_end=0 if along == "k" else None)
