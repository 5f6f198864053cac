"""3x3 convolutions by Winograd's method, on a CPU. A GPU's tiles could not hold a patch's transforms."""

import math
from dataclasses import dataclass
from functools import partial

from clinfer.codegen.hooks import Hook
from clinfer.codegen.scalars import literal
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.build import matmul
from clinfer.ir.dtypes import FLOAT32, Array, computed_as
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value, constant
from clinfer.ir.winograd import transforms
from clinfer.kernels.choosing import tunable
from clinfer.kernels.gemm.cpu import SECOND_LEVEL_BYTES, most_tile_rows, panel_width
from clinfer.kernels.group import Group
from clinfer.runtime.launch import Launch
from clinfer.runtime.target import Target

_FEWEST_CHANNELS, _MOST_CHANNELS = 16, 1024
_KEPT_BYTES = 256 * 1024  # of transformed patches, which should stay in the second-level cache beside the weights
_KEPT_ALONE_BYTES = 640 * 1024  # if the weights are too large for it anyway
_READING = 11  # on one core, a weight from memory takes about as long as this many products with it
_OVERHEAD = 1.2  # of the transforms


def plane_of(window: p.Window) -> p.Window:
    """Its last two axes. Positions along any others are taken as more images, and taps as more channels."""
    return p.Window(
        window.kernel[-2:], window.strides[-2:], window.dilations[-2:], window.before[-2:], window.after[-2:]
    )


def best_tile(conv: Value, target: Target) -> int | None:
    """The side of the squares of outputs to compute at once, if that beats the plain product."""
    assert isinstance(conv.op, p.Conv)
    plane, weights = plane_of(conv.op.window), conv.inputs[1]
    is_plain = (plane.kernel, plane.strides, plane.dilations, conv.op.groups) == ((3, 3), (1, 1), (1, 1), 1)
    if not (target.is_cpu and is_plain and weights.is_constant and computed_as(conv.dtype) == FLOAT32):
        return None
    (filters, per_tap), channels = weights.shape[:2], product(weights.shape[1:-2])
    if min(filters, per_tap) < _FEWEST_CHANNELS or channels > _MOST_CHANNELS:
        return None
    if channels != per_tap and per_tap % target.lanes:  # a vector of channels would straddle two planes
        return None
    if 36 * 4 * channels * (filters + 64) > target.limits.largest_buffer:  # transformed and padded
        return None
    images = conv.shape[0] * product(conv.shape[2:-2])
    reading = _READING * math.sqrt(target.limits.compute_units)  # bandwidth grows more slowly than the cores do
    costs = {
        tile: (tile + 2) ** 2 * max(_OVERHEAD * estimate(_patches(images, conv.shape[-2:], tile)), reading)
        for tile in (2, 4)
    }
    best = min(costs, key=costs.__getitem__)
    return best if costs[best] < 0.8 * 9 * max(estimate(conv.size // conv.shape[1]), reading) else None


def transformed(weights: Value, tile: int, target: Target) -> Value:
    """From [M, C, 3, 3] to [points, C, M], packed in panels."""
    filters, (count, channels) = constant(transforms(tile).filters, FLOAT32), weights.shape[:2]
    side = filters.shape[0]
    both_ways = (filters.reshape([side, 1, 3, 1]) * filters.reshape([side, 1, 3])).reshape([side * side, 9])
    taps = weights.cast(FLOAT32).permute([2, 3, 1, 0]).reshape([9, channels * count])
    width = panel_width(count, FLOAT32, target)
    points = matmul(both_ways, taps).reshape([side * side, channels, count])
    return stored_blocked(points, f"Cab{width}c", [side * side, channels, ceil_div(count, width) * width])


def _patches(images: Size, positions: tuple[Size, ...], tile: int) -> Size:
    return images * product(ceil_div(size, tile) for size in positions)


@dataclass(frozen=True)
class _Block:
    tiles: int  # register tiles of patches
    panels: int


def emit(group: Group, target: Target) -> Launch:
    conv = group.anchor
    assert conv is not None and isinstance(conv.op, p.Winograd)
    points, channels, padded = map(int, conv.inputs[1].shape)
    width, patches = (
        panel_width(conv.shape[3], FLOAT32, target),
        estimate(_patches(conv.shape[0], conv.shape[1:3], conv.op.tile)),
    )
    rows, panels = _tile_rows(patches, width // target.lanes, target), padded // width
    patch_bytes, row_tiles = 4 * points * channels, ceil_div(patches, rows)
    if patch_bytes * padded > SECOND_LEVEL_BYTES:  # each block reads all the weights from afar, so blocks are few
        most = ceil_div(row_tiles, ceil_div(row_tiles, min(5, max(1, _KEPT_ALONE_BYTES // (patch_bytes * rows)))))
    else:
        most = min(3, max(1, _KEPT_BYTES // (patch_bytes * rows)))
    # The more panels an item takes, the less often its patches are transformed, but there must be enough items.
    shares = [count for count in range(panels, 0, -1) if panels % count == 0]
    blocks, cores = ceil_div(row_tiles, most), target.limits.compute_units
    usual = min(shares, key=lambda each: ceil_div(blocks * (panels // each), cores) * (each + _OVERHEAD - 1))
    candidates = [_Block(tiles, share) for share in (usual, *shares) for tiles in range(most, 0, -1)]
    sizes = patches, channels, padded
    return tunable(f"winograd/cpu {conv.op.tile}", sizes, candidates, partial(_emit, group, target, rows), target)


def _tile_rows(patches: int, vectors: int, target: Target) -> int:
    """A lower tile is a little slower, but may leave less of the last one empty."""
    most = most_tile_rows(vectors, target)
    return min(range(max(1, most - 2), most + 1), key=lambda rows: ceil_div(patches, rows) * (rows + 0.4))


def _emit(group: Group, target: Target, rows: int, block: _Block) -> Launch:
    conv, signature, lanes = group.anchor, group.signature(target), target.lanes
    assert conv is not None and isinstance(conv.op, p.Winograd)
    (x, weights), tile, (images, height, breadth, filters) = conv.inputs, conv.op.tile, conv.shape
    points, channels, padded = map(int, weights.shape)
    width, down, across = panel_width(filters, FLOAT32, target), ceil_div(height, tile), ceil_div(breadth, tile)

    before = (0, *conv.op.window.before, 0)
    shape = images, down * tile + 2, across * tile + 2, channels
    seen = views.pad(x, before, [size - own - low for size, own, low in zip(shape, x.shape, before, strict=True)])
    axes = ("image", "y", "x", "channel")
    hook = Hook(signature, "load_input", dict(zip(axes, shape, strict=True)), vector="channel", lanes=lanes)
    hooks = [hook.load(seen, hook.index)]
    hook = Hook(signature, "find_weights", {"panel": padded // width, "point": points})
    found = views.access(weights, (hook.index[1], 0, hook.index[0] * width))
    address = f"{signature.buffer(found.base)} + ({signature.index(found.offset)})"
    hooks.append(hook.function(f"global const float{lanes} *", f"return (global const float{lanes} *)({address});"))
    hook = Hook(
        signature,
        "store",
        dict(zip(axes, conv.shape, strict=True)),
        vector="channel",
        lanes=lanes,
        computed=group.computed,
    )
    hook.give(conv, "sum", lanes)
    hooks.append(group.store(hook, hook.index))

    settings = {
        "VECTOR": f"float{lanes}", "LANES": lanes, "TILE": tile, "CHANNELS": channels,
        "VECTORS": ceil_div(filters, lanes), "IMAGES": images, "HEIGHT": height, "WIDTH": breadth,
        "TILE_ROWS": rows, "TILE_VECTORS": width // lanes, "BLOCK": block.tiles * rows, "BLOCK_PANELS": block.panels,
        "of_inputs": _sums(transforms(tile).inputs), "of_products": _sums(transforms(tile).outputs),
    }  # fmt: skip
    patches = images * down * across
    return group.launch(
        signature, "winograd/cpu.cl", hooks, settings,
        groups=ceil_div(patches, block.tiles * rows) * (padded // width // block.panels), group_size=1,
        schedule=f"{tile}x{tile} outputs a patch, {block.tiles * rows} patches an item",
        operations=2 * points * patches * channels * filters,
    )  # fmt: skip


def _sums(matrix: Array) -> list[str]:
    """C for each element of the matrix times the array `from`."""
    return [
        " + ".join(f"{literal(factor, FLOAT32).code} * from[{n}]" for n, factor in enumerate(row) if factor)
        for row in matrix
    ]
