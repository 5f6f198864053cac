"""The GPU schedule: work-group tiles staged in local memory."""

from clinfer.codegen.multiply import multiply_add
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.dtypes import computed_as
from clinfer.ir.expr import ceil_div
from clinfer.kernels.choosing import tunable
from clinfer.kernels.gemm import tiles
from clinfer.kernels.gemm.ports import operands_of, store_hook
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.staging import Operand
from clinfer.runtime.target import Target

_LANES = 4


def emit(group: Group, target: Target) -> Launch:
    product = group.anchor
    assert product is not None
    problem, dtype = tiles.Problem.of(product), computed_as(product.dtype)
    is_decoded = isinstance(views.base_of(product.inputs[1]).op, p.Dequantize)

    def emit_tile(tile: tiles.Tile) -> Launch:
        return _emit(group, target, tile, tiles.reads_ahead(problem, is_decoded, tile, target))

    candidates = tiles.ranked(problem, dtype.itemsize, is_decoded, target)
    return tunable(f"gemm/gpu {dtype}{', decoded' * is_decoded}", problem, candidates, emit_tile, target)


def _emit(group: Group, target: Target, tile: tiles.Tile, reads_ahead: bool) -> Launch:
    product, signature = group.anchor, group.signature(target)
    assert product is not None and isinstance(product.op, p.MatMul)
    (batch, rows, columns), depth = product.shape, product.inputs[0].shape[2]
    (a_along_k, load_a), (b_along_k, load_b) = (_loader(signature, each) for each in operands_of(product))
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
        "tile": tile,
        "is_split": tile.slices > 1,
        "reads_ahead": reads_ahead and depth > 0,
    }
    return group.launch(
        signature, "gemm/gpu.cl", [load_a, load_b, store_hook(group, signature, _LANES)], settings,
        groups=batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns), group_size=tile.items,
        schedule=str(tile), operations=(8 if product.op.of_bytes else 2) * product.size * depth,
    )  # fmt: skip


def _loader(signature: Signature, operand: Operand) -> tuple[bool, str]:
    """A hook that reads vectors in the direction in which the operand lies in memory, and whether that is along k."""
    directions = ("k", "x") if operand.name == "a" else ("x", "k")
    along = next((each for each in directions if operand.is_contiguous(signature, each, _LANES)), directions[0])
    return along == "k", operand.loader(signature, along, _LANES, ends_in_zeros=along == "k")
