"""Split-K across work-groups. The parts of K become a batch of products, which a second launch adds up."""

import math

from clinfer.codegen.capabilities import MatrixType
from clinfer.codegen.multiply import offered_unit
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size
from clinfer.ir.sizes import current, estimate
from clinfer.kernels.gemm import group_tiles, matrix, matrix_tiles, tiles
from clinfer.kernels.gemm.tiles import Problem
from clinfer.runtime.target import Target

_LONG_SUM = 8192  # below this, the extra launch costs more than the idle compute units
_RESULTS_A_GROUP = 256
_LEAST_PART, _STEP = 256, 64  # of K
_LAUNCH, _A_SUM = 15_000, 0.003  # adding up the parts, in the units of the tiles' costs, as measured on an H200
_CLEAR_GAIN = 0.92


def parts_to_fill(results: Size, depth: Size, target: Target) -> int:
    """For a long sum with so few results that most of any device would be idle."""
    if current(depth) < _LONG_SUM:  # first, since an estimate narrows the sizes that a plan serves
        return 1
    groups = estimate(results) // _RESULTS_A_GROUP + 1
    return max(1, min(target.limits.compute_units // groups, current(depth) * 8 // _LONG_SUM))


def parts_to_even_out(problem: Problem, kind: MatrixType | None, target: Target) -> int:
    """For tiles that would leave much of their last wave empty. Only where the costs were fitted."""
    if not target.architecture.is_fitted or not (whole := _cost(problem, kind, target)):
        return 1
    costs = {1: _CLEAR_GAIN * whole}
    for parts in 2, 3, 4:
        depth = problem.depth // parts
        if problem.depth % (parts * _STEP) == 0 and depth >= _LEAST_PART:
            adding = _LAUNCH + _A_SUM * (parts + 1) * problem.rows * problem.columns
            costs[parts] = adding + (_cost(problem._replace(batch=parts, depth=depth), kind, target) or math.inf)
    return min(costs, key=costs.__getitem__)


def _cost(problem: Problem, kind: MatrixType | None, target: Target) -> float | None:
    """Of the tile that would be chosen, if its units are those in which adding was measured."""
    units, unit = target.limits.compute_units, offered_unit(target)
    if kind is None or unit is None:
        return tiles.cost(problem, False, tiles.ranked(problem, FLOAT32.itemsize, False, target)[0], target)
    best = matrix.ranked(problem, kind, "copied along k", unit, target)[0]
    if isinstance(best, group_tiles.GroupTile):
        return group_tiles.cost(problem, best, units)
    chunks = math.ceil(problem.depth / matrix.chunk_length(kind))
    return matrix_tiles.cost(problem, chunks, False, True, best, best.items(unit), units) if kind == "fp32" else None
