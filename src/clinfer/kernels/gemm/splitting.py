"""Split-K across work-groups, for a product whose best tiles are too few to fill the device evenly."""

import math

from clinfer.codegen import capabilities
from clinfer.codegen.capabilities import MatrixType
from clinfer.codegen.multiply import offered_unit
from clinfer.kernels.gemm import group_tiles, matrix_tiles, tiles
from clinfer.kernels.gemm.tiles import Problem
from clinfer.runtime.target import Target

_LEAST_PART, _STEP = 256, 64  # of K
_LAUNCH, _A_SUM = 15_000, 0.003  # adding up the parts, in the units of the tiles' costs, as measured on an H200
_CLEAR_GAIN = 0.92


def parts_of_depth(problem: Problem, kind: MatrixType | None, target: Target) -> int:
    """Only where the costs were fitted."""
    if not target.architecture.is_fitted or not (whole := _least_cost(problem, kind, target)):
        return 1
    costs = {1: _CLEAR_GAIN * whole}
    for parts in 2, 3, 4:
        depth = problem.depth // parts
        if problem.depth % (parts * _STEP) == 0 and depth >= _LEAST_PART:
            adding = _LAUNCH + _A_SUM * (parts + 1) * problem.rows * problem.columns
            costs[parts] = adding + (_least_cost(problem._replace(batch=parts, depth=depth), kind, target) or math.inf)
    return min(costs, key=costs.__getitem__)


def _least_cost(problem: Problem, kind: MatrixType | None, target: Target) -> float | None:
    units, unit = target.limits.compute_units, offered_unit(target)
    if kind is None:
        return min(tiles.cost(problem, False, tile, target) for tile in tiles.TILES)
    if kind == "fp32" and unit:
        chunks, candidates = math.ceil(problem.depth / 4), matrix_tiles.BF16X3_TILES
        return min(matrix_tiles.cost(problem, chunks, False, True, x, x.items(unit), units) for x in candidates)
    if kind == "fp16" and group_tiles.pays(problem, units) and capabilities.warp_groups(target):
        return min(group_tiles.cost(problem, tile, units) for tile in group_tiles.TILES)
    return None
