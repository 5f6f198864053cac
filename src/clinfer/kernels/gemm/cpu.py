"""The CPU schedule: register tiles over a second operand that is packed in panels."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import mul

import numpy as np

from clinfer.codegen.hooks import Hook
from clinfer.codegen.multiply import byte_parities, multiply_add
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.dtypes import DType, computed_as
from clinfer.ir.expr import Size, ceil_div, depends_on, stride, substitute, variable
from clinfer.ir.sizes import current
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value, constant
from clinfer.kernels.choosing import tunable
from clinfer.kernels.gemm.ports import store_hook
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.runtime.target import Target

CACHE_LINE = 64
SECOND_LEVEL_BYTES = 1024 * 1024  # of a core with AVX-512
_CACHED_PANEL_BYTES = 128 * 1024  # what can stay in that cache beside the next block and the other operands
_CACHED_BYTE_PANEL_BYTES = 64 * 1024  # bytes are multiplied so fast that waiting for the first block counts
_MOST_PREFETCHING_TILES = 64  # with more, the weights' way from memory is little of the time
_BAND_TILES = 16
_MOST_TILE_ROWS = 8  # each row takes an address register
_LEAST_ROWS_FOR_PASSES = 4  # fewer leave registers to spare, and wait for memory
_MOST_WIDENED = 64  # words of each row


def _lanes(dtype: DType, target: Target) -> int:
    return target.lanes // 2 if dtype.itemsize == 8 else target.lanes


def _registers(target: Target) -> int:
    return 32 if target.lanes == 16 else 16


def panel_width(columns: Size, dtype: DType, target: Target, depth: Size = 1) -> int:
    """How many columns a register tile spans.

    A wider one loads less, unless much of the last would be padding, or its panel would overflow the cache.
    """
    lanes, widest = _lanes(dtype, target), _registers(target) // 8
    if isinstance(depth, int) and 4 * target.lanes * widest * depth >= SECOND_LEVEL_BYTES:
        widest = 2
    if not isinstance(columns, int):
        return lanes * widest
    loads = {4: 1.0, 3: 1.0, 2: 1.15, 1: 1.8}
    return lanes * min(
        range(widest, 0, -1), key=lambda vectors: ceil_div(columns, lanes * vectors) * vectors * loads[vectors]
    )


def most_tile_rows(vectors: int, target: Target) -> int:
    return min(_MOST_TILE_ROWS, _registers(target) * 3 // 4 // vectors)


def _tile_rows(rows: Size, vectors: int, target: Target) -> int:
    most = most_tile_rows(vectors, target)
    if not isinstance(rows, int):
        return most
    fitted = ceil_div(rows, ceil_div(rows, most)) if rows < 4 * most else most
    return fitted - (rows > fitted > 4 and -rows % (fitted - 1) + 0.03 * rows < -rows % fitted)


@dataclass(frozen=True)
class _Tiling:
    rows: int
    panels: int  # in a block
    band: int  # tiles


def emit(group: Group, target: Target) -> Launch:
    product = group.anchor
    assert product is not None and isinstance(product.op, p.MatMul)
    (_, rows, columns), depth = product.shape, product.inputs[0].shape[2]
    width = panel_width(columns, product.dtype, target, depth)
    tile_rows, panels = _tile_rows(rows, width // _lanes(product.dtype, target), target), ceil_div(columns, width)

    def block(cached: int) -> int:
        most = max(1, cached // (depth * width * 4)) if isinstance(depth, int) else 1
        return max(count for count in range(1, most + 1) if panels % count == 0) if isinstance(panels, int) else 1

    usual = _CACHED_BYTE_PANEL_BYTES if product.op.of_bytes else _CACHED_PANEL_BYTES
    candidates = [
        _Tiling(each, block(cached), band)
        for band in (_BAND_TILES, _BAND_TILES // 2, 8 * _BAND_TILES)
        for each in (tile_rows, max(1, tile_rows - 1))
        for cached in (usual, _CACHED_PANEL_BYTES // 4, 2 * _CACHED_PANEL_BYTES, 4 * _CACHED_PANEL_BYTES)
    ]
    sizes = tuple(map(current, (*product.shape, depth)))
    kind = f"gemm/cpu {'bytes' if product.op.of_bytes else computed_as(product.dtype)}"
    return tunable(kind, sizes, candidates, partial(_emit, group, target), target)


def _emit(group: Group, target: Target, tiling: _Tiling) -> Launch:
    product, signature = group.anchor, group.signature(target)
    assert product is not None and isinstance(product.op, p.MatMul)
    (a, b), (batch, rows, columns) = product.inputs, product.shape
    depth, lanes = a.shape[2], _lanes(product.dtype, target)
    width = panel_width(columns, product.dtype, target, depth)
    panels, row_tiles = ceil_div(columns, width), ceil_div(rows, tiling.rows)

    run, step, find_run = _run_hook(a, signature)
    axes = {"batch": batch, "panel": panels, "k": depth, "column": width}
    hook = Hook(signature, "load_b", axes, vector="column", lanes=lanes)
    matrix, panel, k, column = hook.index
    hooks = [find_run, hook.load(b, (matrix, k, panel * width + column)), store_hook(group, signature, lanes)]
    parities = byte_parities(product.op.of_bytes, target) if tiling.rows >= _LEAST_ROWS_FOR_PASSES else []
    passes = max(1, len(parities))
    prefetches = ceil_div(_prefetches(row_tiles, width // lanes), passes)
    find_panel = _panel_hook(b, width, signature) if prefetches else None
    hooks += [find_panel] if find_panel else []

    settings = {
        "SCALAR": signature.type(product.dtype),
        "VECTOR": signature.type(product.dtype, lanes),
        **multiply_add(signature, lanes, product.op.of_bytes),
        "ROWS": rows,
        "VECTORS": ceil_div(columns, lanes),
        "TILE_ROWS": tiling.rows,
        "TILE_VECTORS": width // lanes,
        "BLOCK_PANELS": tiling.panels,
        "MOST_BAND_TILES": tiling.band,
        "RUNS": 1 if run == depth else depth // run,
        "RUN_LENGTH": run,
        "RUN_STEP": step,
        "PREFETCHES": prefetches,
        "PASSES": passes,
        "CACHE_LINE": CACHE_LINE,
        "parities": parities,
        "stretch": _stretch(run, lanes) if step == 1 else 0,
        "lanes": lanes,
        "prefetches": find_panel is not None,
        # Rows that vary cannot be fitted, so a last tile that is mostly empty gets a loop of its own.
        "heights": [tiling.rows // 3] * (tiling.rows >= 3 and not isinstance(rows, int)) + [tiling.rows],
    }
    return group.launch(
        signature, "gemm/cpu.cl", hooks, settings,
        groups=batch * row_tiles * (panels // tiling.panels), group_size=1,
        schedule=f"{tiling.rows}x{width} tiles", operations=(8 if product.op.of_bytes else 2) * product.size * depth,
    )  # fmt: skip


def _stretch(run: Size, lanes: int) -> int:
    """How many words of a row are widened at a time: whole vectors that divide a run, or else none."""
    lengths = range(lanes, _MOST_WIDENED + 1, lanes) if isinstance(run, int) else ()
    return max((length for length in lengths if run % length == 0), default=0)


def _prefetches(row_tiles: Size, vectors: int) -> int:
    """How many prefetches at each k let the tiles cover the next block."""
    if not isinstance(row_tiles, int):
        return 1
    return ceil_div(vectors, row_tiles) if 1 < row_tiles <= _MOST_PREFETCHING_TILES else 0


def _panel_hook(b: Value, width: int, signature: Signature) -> str | None:
    """Finds the start of a panel, if `b` is weights that lie one panel after another."""
    batch, depth, columns = b.shape
    hook = Hook(signature, "find_panel", {"batch": batch, "panel": ceil_div(columns, width)})
    found = views.access(b, (hook.index[0], variable("k", depth), hook.index[1] * width))
    is_packed = found.base.is_constant and stride(found.offset, "k") == width
    if not is_packed or stored_as(found.base) != computed_as(b.dtype):
        return None
    address = f"{signature.buffer(found.base)} + ({signature.index(substitute(found.offset, {'k': 0}))})"
    return hook.function("global const char *", f"return (global const char *)({address});")


def _run_hook(a: Value, signature: Signature) -> tuple[Size, Size, str]:
    """Cuts the rows of `a` into the longest runs of evenly spaced elements: their length, spacing and finder.

    A plain matrix has one run a row, and a convolution one for each tap. A run of padding is read from zeros.
    """
    batch, rows, depth = a.shape
    inner = accumulate(reversed(a.inputs[0].shape), mul) if isinstance(a.op, p.Reshape) else ()
    lengths = {size for size in inner if isinstance(size, int) and isinstance(depth, int) and depth % size == 0}
    for length in (depth, *sorted(lengths - {depth}, reverse=True), 1):
        hook = Hook(
            signature, "find_run", {"batch": batch, "row": rows, "run": 1 if length == depth else depth // length}
        )
        matrix, row, run = hook.index
        found = views.access(a, (matrix, row, run * length + variable("k", length)))
        step = stride(found.offset, "k")
        if step is None or (found.conditions and (step not in (0, 1) or not isinstance(length, int))):
            continue
        if not any(depends_on(condition, "k") for condition in found.conditions):
            break
    assert step is not None
    address = f"{signature.buffer(found.base)} + ({signature.index(substitute(found.offset, {'k': 0}))})"
    if found.conditions:
        zeros = signature.buffer(constant(np.zeros(int(length), computed_as(a.dtype))))
        address = " && ".join(f"{signature.index(each)} >= 0" for each in found.conditions) + f" ? {address} : {zeros}"
    return length, step, hook.function(f"global const {signature.type(a.dtype)} *", f"return {address};")
