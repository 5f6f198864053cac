"""How a recurrent layer is shared out: among a CPU's cores in one launch, or among a GPU's work-groups."""

from dataclasses import dataclass

from clinfer.codegen import capabilities
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import estimate
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.target import Target

_MOST_SMALL_WEIGHTS = 2**16  # one work-group gets through these in the time of a launch
_LEAST_WEIGHTS_PER_CORE = 2**15  # fewer would take less time than waiting for the other cores
_TICK_COUNTERS = 16  # taken in turn, so that those who wait for a later tick do not hold up the present one's count


@dataclass(frozen=True)
class Layer:
    directions: int
    rows: Size
    vectors: int  # of units
    gates: int  # the most in one stage
    depth: int  # of the product, in words
    weights: int  # in one direction
    is_quantised: bool
    ticks: Size


@dataclass(frozen=True)
class Schedule:
    settings: dict[str, Size]
    groups: Size
    is_whole: bool  # one launch runs all ticks
    counters: int  # through which work-items wait for each other
    words: str


def for_cpu(layer: Layer, target: Target) -> Schedule:
    rows, cores = estimate(layer.rows), max(1, target.limits.compute_units // layer.directions)
    sums = 8 if layer.is_quantised and not capabilities.dot(target) else 24 if target.lanes == 16 else 12
    # Several rows share each load of the weights; a single one needs all gates at once to keep the multipliers busy.
    gates_at_once = layer.gates if (rows + 1) * layer.gates <= sums or layer.gates % 2 else 2
    most = min(8, sums // gates_at_once)
    tile_rows = min(range(most, most // 2, -1), key=lambda count: -rows % count) if rows > most else rows
    unit_blocks = max(1, min(cores, layer.vectors, layer.weights // _LEAST_WEIGHTS_PER_CORE))
    unit_blocks = unit_blocks if capabilities.fence(target) else 1
    # A quantised step needs the range of all rows, so those cannot go their own ways.
    row_blocks = 1 if layer.is_quantised else max(1, min(cores // unit_blocks, rows // tile_rows))
    settings: dict[str, Size] = {
        "TILE_ROWS": tile_rows,
        "ROW_BLOCKS": row_blocks,
        "UNIT_BLOCKS": unit_blocks,
        "gates_at_once": gates_at_once,
    }
    teams, words = layer.directions * row_blocks, f"{tile_rows} rows by {gates_at_once} gates"
    return Schedule(settings, teams * unit_blocks, True, teams * (unit_blocks + 1) if unit_blocks > 1 else 0, words)


def for_gpu(layer: Layer, target: Target) -> Schedule:
    """A large layer has narrow tiles, so that they are many. A small one has wide tiles, so that one group suffices."""
    is_small = layer.weights <= _MOST_SMALL_WEIGHTS
    room = max(1, target.group_size // power_of_two_from(layer.gates))
    tile_vectors = min(power_of_two_from(layer.vectors), room) if is_small else 1
    slices = min(room // tile_vectors, power_of_two_from(layer.depth))
    tile_rows = 1 if is_small else min(4, power_of_two_from(estimate(layer.rows)))
    across, down = ceil_div(layer.vectors, tile_vectors), ceil_div(layer.rows, tile_rows)
    per_group, groups = (
        (1, across * down) if not is_small else (across * down, 1) if layer.is_quantised else (across, down)
    )
    waits = not is_small and layer.gates <= target.group_size and capabilities.fence(target) is not None
    settings: dict[str, Size] = {
        "TILE_ROWS": tile_rows,
        "TILE_VECTORS": tile_vectors,
        "TILE_GATES": layer.gates,
        "SLICES": slices,
        "GROUP_TILES": per_group,
        "DIRECTION_GROUPS": groups,
        "TICK_COUNTERS": _TICK_COUNTERS,
        "waits": waits,
    }
    words = f"{tile_rows}x{4 * tile_vectors} tiles, K split {slices} ways"
    if waits:
        return Schedule(settings, layer.ticks * layer.directions * groups, True, 1 + _TICK_COUNTERS, words)
    return Schedule(settings, layer.directions * groups, is_small, 0, words)
