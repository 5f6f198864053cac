"""The CPU schedule: blocks of patches by panels of filters."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.expr import ceil_div
from clinfer.ir.sizes import estimate
from clinfer.ir.winograd import transforms
from clinfer.kernels.choosing import tunable
from clinfer.kernels.gemm.cpu import CACHE_LINE, SECOND_LEVEL_BYTES, most_tile_rows
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.winograd import ports
from clinfer.kernels.winograd.filters import count_patches, is_stored_halfway, width_of
from clinfer.runtime.target import Target

_KEPT_BYTES = 256 * 1024  # of transformed patches, which should stay in the second-level cache beside the weights
_KEPT_ALONE_BYTES = 640 * 1024  # if the weights are too large for it anyway
_TAP_CHANNELS = 64  # of filters stored halfway, which stay in the first-level cache for a row of points
_TRANSFORMING = 0.2  # the time of an item's transforms, in panels multiplied


@dataclass(frozen=True)
class _Block:
    tiles: int  # register tiles of patches
    panels: int


def emit(group: Group, target: Target) -> Launch:
    conv = group.anchor
    assert conv is not None and isinstance(conv.op, p.Winograd)
    (channels, padded), points = map(int, conv.inputs[1].shape[1:]), (conv.op.tile + 2) ** 2
    width = width_of(conv.shape[3], is_stored_halfway(conv), target)
    patches = estimate(count_patches(conv.shape[0], conv.shape[1:3], conv.op.tile))
    rows, panels = _tile_rows(patches, width // target.lanes, target), padded // width
    patch_bytes, row_tiles = 4 * points * channels, ceil_div(patches, rows)
    if patch_bytes * padded > SECOND_LEVEL_BYTES:  # each block reads all the weights from afar, so blocks are few
        most = ceil_div(row_tiles, ceil_div(row_tiles, min(5, max(1, _KEPT_ALONE_BYTES // (patch_bytes * rows)))))
    else:
        most = min(3, max(1, _KEPT_BYTES // (patch_bytes * rows)))
    # The more panels an item takes, the less often its patches are transformed, but there must be enough items.
    shares = [count for count in range(panels, 0, -1) if panels % count == 0]
    cores = target.limits.compute_units
    most = min(most, ceil_div(row_tiles, ceil_div(cores, panels)))
    blocks = ceil_div(row_tiles, most)
    usual = min(shares, key=lambda each: ceil_div(blocks * (panels // each), cores) * (each + _TRANSFORMING))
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
    (_, weights, taps, gains), tile, (images, height, breadth, filters) = conv.inputs, conv.op.tile, conv.shape
    (planes, channels, padded), is_halfway = map(int, weights.shape), is_stored_halfway(conv)
    width, down, across = width_of(filters, is_halfway, target), ceil_div(height, tile), ceil_div(breadth, tile)

    hooks = [ports.load_input(signature, conv, lanes)]
    hook = Hook(signature, "find_weights", {"panel": padded // width, "plane": planes})
    found = views.access(weights, (hook.index[1], 0, hook.index[0] * width))
    address = f"{signature.buffer(found.base)} + ({signature.index(found.offset)})"
    hooks.append(hook.function(f"global const float{lanes} *", f"return (global const float{lanes} *)({address});"))
    hooks.append(ports.load_tap(signature, taps))
    hook = Hook(signature, "load_gain", {"channel": channels}, vector="channel", lanes=lanes)
    hooks.append(hook.load(gains, hook.index, past_end=0))
    hooks.append(ports.store(signature, group))

    # Each row of this matrix makes one point's weight. Its first factor is left for the products, which are fewer.
    inputs, of_taps, outputs = transforms(tile)
    of_planes = of_taps if is_halfway else np.ones((1, 1))
    scales = np.where(of_planes[:, 0], of_planes[:, 0], 1)
    step_bytes = 4 * width * of_planes.shape[1] // (len(of_planes) * block.tiles)  # of the next group, for each channel
    prefetches = ceil_div(step_bytes, CACHE_LINE)
    settings = {
        "VECTOR": f"float{lanes}", "LANES": lanes, "TILE": tile, "CHANNELS": channels,
        "VECTORS": ceil_div(filters, lanes), "IMAGES": images, "HEIGHT": height, "WIDTH": breadth,
        "TILE_ROWS": rows, "TILE_VECTORS": width // lanes, "BLOCK": block.tiles * rows, "BLOCK_PANELS": block.panels,
        "PLANES": of_planes.shape[1], "CHUNK": _TAP_CHANNELS if is_halfway else channels,
        "PREFETCHES": prefetches, "PACE": step_bytes // prefetches, "lanes": lanes,
        "of_planes": ports.sums(of_planes / scales[:, None]), "of_inputs": ports.sums(inputs),
        "of_row": ports.sums(outputs * scales), "of_column": ports.sums(outputs),
    }  # fmt: skip
    patches = images * down * across
    return group.launch(
        signature, "winograd/cpu.cl", hooks, settings,
        groups=ceil_div(patches, block.tiles * rows) * (padded // width // block.panels), group_size=1,
        schedule=f"{tile}x{tile} outputs a patch, {block.tiles * rows} patches an item",
        operations=2 * (tile + 2) ** 2 * patches * channels * filters,
    )  # fmt: skip
