"""Recurrent layers: the product of the state and the weights, and the cell after it, in one kernel.

A tick is one stage of one step. A large layer takes a launch for each tick, since its units are spread over the
device and each needs all of the last state. A small one keeps a row's units together, and takes one launch in all.
"""

from dataclasses import dataclass

from clinfer.codegen.hooks import Hook
from clinfer.codegen.multiply import multiply_add, reaches_vnni
from clinfer.codegen.scalars import Term
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32, DType
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.graph import in_order
from clinfer.ir.sizes import estimate
from clinfer.ir.views import base_of
from clinfer.kernels.group import Group, scratch
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.launch import Launch
from clinfer.runtime.target import Target

_OPERANDS = ("projected", "weights", "parameters", "initial", "lengths", "weight_sums")
_MOST_SMALL_WEIGHTS = 2**16  # one core or work-group gets through these in the time of a launch


@dataclass(frozen=True)
class _Layer:
    directions: int
    rows: Size
    vectors: int  # of units
    gates: int  # the most in one stage
    depth: int  # of the product, in words
    is_quantised: bool
    is_small: bool


@dataclass(frozen=True)
class _Schedule:
    settings: dict[str, Size]
    groups: Size
    is_whole: bool  # one launch runs all ticks
    words: str


def weights_tag(dtype: DType, target: Target) -> str:
    """Each vector of units has its weights in one run. With bytes in words, this is the layout ldgOI16o4i."""
    return f"abDc{_lanes(dtype, target)}d"


def _lanes(dtype: DType, target: Target) -> int:
    return target.lanes // 2 if dtype.itemsize == 8 and target.is_cpu else target.lanes


def emit(group: Group, target: Target) -> Launch:
    op, (sequence, last) = group.result.op, group.parts
    assert isinstance(op, p.Recurrent)
    projected, weights, parameters, _, _, *sums = group.result.inputs
    (steps, directions, rows, width), (_, gates, depth, _) = sequence.shape, weights.shape
    signature = group.signature(target, sequence=sequence, last=last, carried=scratch(2 * last.size, last.dtype))
    signature.reads |= zip(_OPERANDS, map(base_of, group.result.inputs), strict=False)

    lanes, widest = _lanes(weights.dtype, target), max(len(stage.gates) for stage in op.stages)
    is_small = gates * op.units**2 <= _MOST_SMALL_WEIGHTS
    layer = _Layer(int(directions), rows, int(width) // lanes, widest, int(depth), bool(sums), is_small)
    schedule = (_cpu_schedule if target.is_cpu else _gpu_schedule)(layer, target)
    signature.sizes["this_tick"] = 0
    if sums and target.is_cpu:
        signature.writes["all_bytes"] = scratch(schedule.groups * rows * (width // 4), INT32)

    cell_lanes, ticks = lanes if target.is_cpu else 1, steps * len(op.stages)
    settings = {
        "SCALAR": signature.type(last.dtype),
        "CELL": signature.type(last.dtype, cell_lanes),
        "WORD": signature.type(weights.dtype),
        "WORDS": signature.type(weights.dtype, lanes),
        **multiply_add(signature, lanes, layer.is_quantised),
        "LANES": lanes,
        "STEPS": steps,
        "STAGES": len(op.stages),
        "DIRECTIONS": directions,
        "REVERSED_DIRECTIONS": sum(is_reversed << n for n, is_reversed in enumerate(op.is_reversed)),
        "ROWS": rows,
        "UNITS": op.units,
        "WIDTH": width,
        "DEPTH": depth,
        "GATES": gates,
        "INPUTS": projected.shape[3],
        "PARAMETERS": parameters.shape[1],
        "STATES": last.shape[0],
        **schedule.settings,
        "stages": op.stages,
        "lanes": lanes,
        "is_quantised": layer.is_quantised,
        "is_whole": schedule.is_whole,
    }
    hooks = [_cell_hook(signature, f"cell{n}", stage, cell_lanes) for n, stage in enumerate(op.stages)]
    operations = 2 * directions * rows * gates * op.units**2
    return group.launch(
        signature, f"recurrent/{target.schedule}.cl", hooks, settings,
        groups=schedule.groups, group_size=target.group_size, repeats=None if schedule.is_whole else ticks,
        schedule=f"{'all steps' if schedule.is_whole else 'one step'}, {schedule.words}",
        operations=operations * steps if schedule.is_whole else operations // len(op.stages),
    )  # fmt: skip


def _cell_hook(signature: Signature, name: str, stage: p.Stage, lanes: int) -> str:
    values = in_order(stage.states)
    hook = Hook(signature, name, {}, lanes=lanes, computed={value for value in values if not value.is_constant})
    hook.take(*(f"const CELL *{array}" for array in ("product", "input", "parameter", "state")), "CELL *next")
    hook.body.given |= {each: Term(each.op.name, each.dtype, lanes) for each in values if isinstance(each.op, p.Input)}
    results = [hook.body.element(state, ()).widened(lanes).code for state in stage.states]
    return hook.function("void", *(f"next[{n}] = {code};" for n, code in enumerate(results)))


def _cpu_schedule(layer: _Layer, target: Target) -> _Schedule:
    rows, cores = estimate(layer.rows), target.limits.compute_units
    sums = 8 if layer.is_quantised and not reaches_vnni(target) else 24 if target.lanes == 16 else 12
    # Several rows share each load of the weights; a single one needs all gates at once to keep the multipliers busy.
    gates_at_once = layer.gates if rows * layer.gates <= sums or layer.gates % 2 else 2
    most = min(8, sums // gates_at_once)
    tile_rows = min(range(most, most // 2, -1), key=lambda count: -rows % count) if rows > most else rows
    # A quantised step needs the range of all rows, so those cannot go their own ways.
    row_blocks = 1 if layer.is_quantised else max(1, min(cores // layer.directions, rows // tile_rows))
    is_whole = layer.is_small or layer.directions * row_blocks >= cores
    unit_blocks = 1 if is_whole else min(layer.vectors, cores)
    row_blocks = row_blocks if is_whole else 1
    settings: dict[str, Size] = {
        "TILE_ROWS": tile_rows,
        "gates_at_once": gates_at_once,
        "ROW_BLOCKS": row_blocks,
        "UNIT_BLOCKS": unit_blocks,
    }
    words = f"{tile_rows} rows by {gates_at_once} gates"
    return _Schedule(settings, layer.directions * row_blocks * unit_blocks, is_whole, words)


def _gpu_schedule(layer: _Layer, target: Target) -> _Schedule:
    # With few columns in a tile, K is cut into many slices and the layer into many tiles.
    room = max(1, target.group_size // power_of_two_from(layer.gates))
    tile_vectors = min(power_of_two_from(layer.vectors), room) if layer.is_small else 1
    slices = min(room // tile_vectors, power_of_two_from(layer.depth))
    tile_rows = 1 if layer.is_small else min(4, power_of_two_from(estimate(layer.rows)))
    tile_rows //= 2 if tile_rows * 4 * 8 * target.group_size > target.limits.local_memory else 1
    across, down = -(-layer.vectors // tile_vectors), ceil_div(layer.rows, tile_rows)
    per_group = 1 if not layer.is_small else across * down if layer.is_quantised else across
    groups = across * down if not layer.is_small else 1 if layer.is_quantised else down
    settings: dict[str, Size] = {
        "TILE_ROWS": tile_rows,
        "TILE_VECTORS": tile_vectors,
        "TILE_GATES": layer.gates,
        "SLICES": slices,
        "GROUP_TILES": per_group,
        "DIRECTION_GROUPS": groups,
    }
    words = f"{tile_rows}x{4 * tile_vectors} tiles, K split {slices} ways"
    return _Schedule(settings, layer.directions * groups, layer.is_small, words)
