"""Recurrent layers: the product of the state and the weights, and the cell after it, in one kernel.

A tick is one stage of one step, and each unit of it needs all of the last state. So on a GPU a layer that is spread
over several work-groups takes a launch for each tick, unless the device lets one work-group wait for another.
"""

from clinfer.codegen import capabilities
from clinfer.codegen.hooks import Hook
from clinfer.codegen.multiply import multiply_add
from clinfer.codegen.scalars import Term
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32, DType
from clinfer.ir.graph import in_order
from clinfer.ir.value import full
from clinfer.ir.views import base_of
from clinfer.kernels import pointwise
from clinfer.kernels.group import Group, scratch
from clinfer.kernels.launch import COUNTER_GAP, Launch
from clinfer.kernels.recurrent import schedules
from clinfer.runtime.target import Target

_OPERANDS = ("projected", "weights", "parameters", "initial", "lengths", "weight_sums")


def weights_tag(dtype: DType, target: Target) -> str:
    """Each vector of units has its weights in one run. With bytes in words, this is the layout ldgOI16o4i."""
    return f"abDc{_lanes(dtype, target)}d"


def _lanes(dtype: DType, target: Target) -> int:
    return target.lanes // 2 if dtype.itemsize == 8 and target.is_cpu else target.lanes


def emit(group: Group, target: Target) -> list[Launch]:
    op, (sequence, last) = group.result.op, group.parts
    assert isinstance(op, p.Recurrent)
    projected, weights, parameters, _, _, *sums = group.result.inputs
    (steps, directions, rows, width), (_, gates, depth, _) = sequence.shape, weights.shape
    signature = group.signature(target, sequence=sequence, last=last, carried=scratch(2 * last.size, last.dtype))
    signature.read_plainly(**dict(zip(_OPERANDS, group.result.inputs, strict=False)) | {"weights": base_of(weights)})

    lanes, widest = _lanes(weights.dtype, target), max(len(stage.gates) for stage in op.stages)
    count = int(gates) * op.units**2
    ticks = steps * len(op.stages)
    layer = schedules.Layer(int(directions), rows, int(width) // lanes, widest, int(depth), count, bool(sums), ticks)
    schedule = (schedules.for_cpu if target.is_cpu else schedules.for_gpu)(layer, target)
    resets = []
    if not schedule.is_whole:
        signature.sizes["this_tick"] = 0
    if schedule.counters:
        signature.use(capabilities.fence(target))
        progress = signature.writes["progress"] = scratch(schedule.counters * COUNTER_GAP, INT32)
        resets.append(pointwise.fill(progress, full(progress.shape, 0, INT32), target))
    if sums and target.is_cpu:
        signature.writes["all_bytes"] = scratch(schedule.groups * rows * (width // 4), INT32)

    cell_lanes = lanes if target.is_cpu else 1
    settings = {
        "SCALAR": signature.type(last.dtype),
        "CELL": signature.type(last.dtype, cell_lanes),
        "WORD": signature.type(weights.dtype),
        "WORDS": signature.type(weights.dtype, lanes),
        **multiply_add(signature, lanes, layer.is_quantised),
        "LANES": lanes,
        "COUNTER_GAP": COUNTER_GAP,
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
    operations = 2 * directions * rows * count
    launch = group.launch(
        signature, f"recurrent/{target.schedule}.cl", hooks, settings,
        groups=schedule.groups, group_size=target.group_size, repeats=None if schedule.is_whole else ticks,
        schedule=f"{'all steps' if schedule.is_whole else 'one step'}, {schedule.words}",
        operations=operations * steps if schedule.is_whole else operations // len(op.stages),
    )  # fmt: skip
    return [*resets, launch]


def _cell_hook(signature: Signature, name: str, stage: p.Stage, lanes: int) -> str:
    values = in_order(stage.states)
    hook = Hook(signature, name, {}, lanes=lanes, computed={value for value in values if not value.is_constant})
    hook.take(*(f"const CELL *{array}" for array in ("product", "input", "parameter", "state")), "CELL *next")
    hook.body.given |= {each: Term(each.op.name, each.dtype, lanes) for each in values if isinstance(each.op, p.Input)}
    results = [hook.body.element(state, ()).widened(lanes).code for state in stage.states]
    return hook.function("void", *(f"next[{n}] = {code};" for n, code in enumerate(results)))
