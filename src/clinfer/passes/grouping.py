"""Many rows that each take one of a stack of matrices, sorted into tiles that take one each, as a prompt's experts are.

Each matrix is then decoded once for a tile, not once for a row. The sort is a few sums over comparisons, which cost
far less than the products; those with the same choices share it.
"""

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.expr import ceil_div
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value, apply, full, iota, where
from clinfer.ir.views import along_axis
from clinfer.nn.indexing import take
from clinfer.runtime.target import Target

_LEAST_ROWS_A_MATRIX = 2  # on average
_CPU_TILE, _GPU_TILE = 66, 32


def pays(stack: Value, choices: Value) -> bool:
    return estimate(choices.size) > _LEAST_ROWS_A_MATRIX * int(stack.shape[0])


def product(x: Value, stack: Value, choices: Value, clamps: bool, target: Target) -> Value:
    """[rows, K] by [matrices, N, K]."""
    rows, matrices, size = choices.size, stack.shape[0], _CPU_TILE if target.is_cpu else _GPU_TILE
    most_tiles = ceil_div(rows, size) + matrices
    numbers = iota(matrices, INT32)
    choices = take(numbers, choices, 0, clamps=clamps).copy()  # which sees to their range
    counts = _count(apply("equal", _down(numbers), choices))
    tiles = (counts + (size - 1)) / size
    firsts = _sum(where(numbers < _down(numbers), tiles, 0))  # each matrix's first tile

    earlier = _count(apply("equal", _down(choices), choices) & (iota(rows, INT32) < _down(iota(rows, INT32))))
    places = (take(firsts, choices, 0, clamps=True) * size + earlier).copy()
    sources = build.write(full([most_tiles * size], 0, INT32), places, iota(rows, INT32), 0, drops=True)

    tile = _down(iota(most_tiles, INT32))
    is_own = (firsts <= tile) & (tile < firsts + tiles)
    facts = numbers, apply("min", counts - (tile - firsts) * size, size)
    described = build.concat([_down(_sum(where(is_own, each, 0))) for each in facts], 1).copy()
    sorted_rows = build.inline(take(x, sources, 0, clamps=True), x, sources)
    y = Value(p.Project(is_grouped=True), [sorted_rows, stack, described], [sources.size, stack.shape[1]], FLOAT32)
    return take(y.copy(), places, 0, clamps=True)


def _down(vector: Value) -> Value:
    return along_axis(vector, 0, 2)


def _sum(matrix: Value) -> Value:
    return build.reduce("add", matrix, [1]).reshape(matrix.shape[:1])


def _count(holds: Value) -> Value:
    return _sum(holds.cast(INT32))
