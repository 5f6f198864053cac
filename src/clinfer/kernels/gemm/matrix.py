"""The GPU schedule for matrix instructions."""

from dataclasses import replace

from clinfer.codegen import capabilities
from clinfer.codegen.capabilities import MatrixType, MatrixUnit
from clinfer.codegen.multiply import offered_unit
from clinfer.codegen.signature import Signature
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT32, DType
from clinfer.ir.expr import ceil_div
from clinfer.ir.storage import converted
from clinfer.ir.value import Value
from clinfer.kernels.choosing import tunable
from clinfer.kernels.gemm import group_tiles, matrix_tiles
from clinfer.kernels.gemm.group_tiles import GroupTile
from clinfer.kernels.gemm.matrix_tiles import MatrixTile
from clinfer.kernels.gemm.ports import operands_of, store_hook
from clinfer.kernels.gemm.tiles import Problem
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.staging import CHUNK_BYTES, Operand
from clinfer.runtime.target import Target

_ELEMENTS: dict[MatrixType, DType] = {"fp32": FLOAT32, "fp16": FLOAT16, "tf32": FLOAT32, "bytes": INT32}


def chunk_length(kind: MatrixType) -> int:
    return CHUNK_BYTES // _ELEMENTS[kind].itemsize


def packed(weights: Value, kind: MatrixType) -> Value:
    """Constant [batch, K, N] so that a tile's step lies together in memory."""
    return stored_blocked(converted(weights, FLOAT16) if kind == "fp16" else weights, f"aBc{4 * chunk_length(kind)}b")


def emit(group: Group, target: Target, kind: MatrixType) -> Launch:
    unit = offered_unit(target)
    assert group.anchor is not None and unit
    problem = Problem.of(group.anchor)
    ways = [way for way, _ in _stagings(group, group.signature(target), _ELEMENTS[kind], unit)]
    name, tiles = f"gemm/matrix {kind}, {', '.join(ways)}", ranked(problem, kind, ways[1], unit, target)
    return tunable(name, problem, tiles, lambda tile: _emit(group, target, kind, unit, tile), target)


def ranked(problem: Problem, kind: MatrixType, b_way: str, unit: MatrixUnit, target: Target) -> list[MatrixTile]:
    is_decoded, units = b_way == "loaded along x", target.limits.compute_units
    tiles = matrix_tiles.ranked(problem, chunk_length(kind), is_decoded, kind == "fp32", unit, target)
    if kind == "fp16" and not is_decoded and group_tiles.pays(problem, units) and capabilities.warp_groups(target):
        return [*group_tiles.ranked(problem, b_way == "copied along x", units), *tiles]
    return tiles


def _emit(group: Group, target: Target, kind: MatrixType, unit: MatrixUnit, tile: MatrixTile) -> Launch:
    product, signature, length = group.anchor, group.signature(target), chunk_length(kind)
    assert product is not None
    (batch, rows, columns), depth = product.shape, product.inputs[0].shape[2]
    signature.use(unit)
    (a_way, a_hook), (b_way, b_hook) = _stagings(group, signature, _ELEMENTS[kind], unit)
    settings = {
        "SCALAR": signature.type(product.dtype),
        "PAIR": signature.type(product.dtype, 2),
        "VECTOR": signature.type(product.dtype, 4),
        "PACK": "pack_chunk" if kind == "fp16" else "as_uint4",
        "ROWS": rows,
        "COLUMNS": columns,
        "DEPTH": depth,
        "CHUNK": length,
        "TILE_ROWS": tile.rows,
        "TILE_COLUMNS": tile.columns,
        "TILE_CHUNKS": tile.chunks,
        "WARP_ROWS": tile.warp_rows,
        "WARP_COLUMNS": tile.warp_columns,
        "STAGES": tile.stages,
        "SLICES": tile.slices,
        "PASS_DOWN": tile.pass_down(unit),
        "SHARED_CHUNKS": tile.shared_bytes // CHUNK_BYTES,
        "a_way": a_way,
        "b_way": b_way,
        "chunk": length,
        "chunk_type": signature.type(product.dtype, length),
        "kind": kind,
        "copies": unit.copies,
        "reads_ahead": unit.copies and kind != "fp32",
    }
    template, words = "matrix", f"{kind} matrix instructions, {tile}"
    if isinstance(tile, GroupTile):
        signature.use(capabilities.warp_groups(target), tile.columns)
        template, words, settings["LAG"] = "warp_groups", f"{words}, in warp groups", tile.lag
    hooks = [store_hook(group, signature, 4)]
    hooks += _plain_loaders(product, signature) if kind == "fp32" else ()
    return group.launch(
        signature, f"gemm/{template}.cl", hooks, settings | {"staging": [a_hook, b_hook]},
        groups=batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns), group_size=tile.items(unit),
        schedule=words, operations=(8 if kind == "bytes" else 2) * product.size * depth,
    )  # fmt: skip


def _plain_loaders(product: Value, signature: Signature) -> list[str]:
    a, b = (replace(each, name=f"plain_{each.name}") for each in operands_of(product))
    return [a.loader(signature, "x", 1, ends_in_zeros=False), b.loader(signature, "x", 4, ends_in_zeros=False)]


def _stagings(group: Group, signature: Signature, dtype: DType, unit: MatrixUnit) -> list[tuple[str, str]]:
    """For each operand, the way in which it is staged and the hook for that."""
    assert group.anchor is not None
    return [_staging(each, signature, dtype, unit) for each in operands_of(group.anchor)]


def _staging(operand: Operand, signature: Signature, dtype: DType, unit: MatrixUnit) -> tuple[str, str]:
    length, depth = CHUNK_BYTES // dtype.itemsize, operand.axes["k"]
    for along in ("k", "x") if (operand.name, dtype) == ("b", FLOAT16) else ("k",):
        if unit.copies and (hook := operand.copier(signature, along, dtype)):
            return f"copied along {along}", hook
    if operand.is_contiguous(signature, "k", length):
        if dtype == FLOAT16:
            return "loaded along k", operand.chunk_of_halves(signature, "k")
        return "loaded along k", operand.loader(signature, "k", length, ends_in_zeros=True)
    axes = {"batch": operand.axes["batch"], "x": operand.axes["x"], "chunk": ceil_div(depth, length), "k": length}
    chunked = Operand(operand.name, operand.value, axes, lambda i: operand.ordered((*i[:2], i[2] * length + i[3])))
    return "loaded along x", chunked.loader(signature, "x", 4, ends_in_zeros=False)
