"""The tiles for warp groups, and a model of their cost."""

import math
from dataclasses import dataclass

from clinfer.kernels.gemm.matrix_tiles import MatrixTile
from clinfer.kernels.gemm.tiles import Problem

_CHUNKS = 8  # the instructions' widest swizzle
PANEL = 64  # columns, in which they take an operand that lies along its rows
_LEAST_ROWS, _LEAST_COLUMNS, _LEAST_DEPTH = 128, 96, 192


@dataclass(frozen=True)
class GroupTile(MatrixTile):
    """Each warp has all the columns."""

    lag: int = 0  # how many steps' products are still running when the next step begins


def tile_of(rows: int, columns: int, items: int, stages: int, lag: int = 0) -> GroupTile:
    return GroupTile(rows, columns, _CHUNKS, rows * 32 // items, columns, stages, lag=lag)


TILES = (
    tile_of(128, 256, 256, 4, lag=1),
    tile_of(256, 128, 256, 4, lag=1),
    tile_of(128, 192, 256, 5, lag=1),
    tile_of(128, 128, 256, 3),
    tile_of(128, 128, 128, 3),
    tile_of(128, 96, 256, 4),
    tile_of(128, 64, 128, 3),
    tile_of(64, 128, 128, 3),
    tile_of(64, 64, 128, 4),
)


def pays(problem: Problem, compute_units: int) -> bool:
    """A small or shallow product is bound by memory or its epilogue, where single warps do better."""
    is_deep = problem.rows >= _LEAST_ROWS and problem.columns >= _LEAST_COLUMNS and problem.depth >= _LEAST_DEPTH
    return is_deep and 4 * problem.groups(TILES[-1].rows, TILES[-1].columns) >= 3 * compute_units


def ranked(problem: Problem, is_in_panels: bool, compute_units: int) -> list[MatrixTile]:
    fitting = (tile for tile in TILES if tile.columns % PANEL == 0 or not is_in_panels)
    return sorted(fitting, key=lambda tile: cost(problem, tile, compute_units))


def cost(problem: Problem, tile: MatrixTile, compute_units: int) -> float:
    """Blends work and waiting as `matrix_tiles` does. The constants are a fit to 23 products on an H100."""
    per_unit = math.ceil(problem.groups(tile.rows, tile.columns) / compute_units)
    steps = math.ceil(problem.depth / (8 * _CHUNKS))
    area, items = tile.rows * tile.columns, 32 * tile.rows // tile.warp_rows
    work = steps * (3.9 * area / 256 + 1.57 * (tile.rows + tile.columns)) + 0.38 * area
    wait = steps * (927 + 0.5 * area / 256) + 2.3 * area / items
    return math.hypot(per_unit * work, math.ceil(per_unit / tile.resident(items, area // items + 64)) * wait)
