"""Reductions, and the arithmetic before and after them: softmax, the norms, pooling, sums.

A row is one position of the axes that are kept. Vectors run along the row where its elements are adjacent in memory,
and otherwise across neighbouring rows.
"""

from dataclasses import dataclass
from functools import partial

from clinfer.codegen import capabilities, scalars
from clinfer.codegen.hooks import Hook
from clinfer.ir import primitives as p
from clinfer.ir.expr import Size, ceil_div, depends_on, product
from clinfer.ir.functions import identity
from clinfer.ir.indexing import Index, compose, unflatten
from clinfer.ir.sizes import current, estimate
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.kernels.choosing import tunable
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.vectors import lanes_for, power_of_two_from
from clinfer.runtime.target import Target

_LONGEST_UNROLLED = 9  # unrolling turns a small window's taps into constants
_LONG_ROW = 2048  # steps, whose latency outweighs how well neighbouring rows coalesce


@dataclass(frozen=True)
class _Pass:
    """One reduction, as the templates need it."""

    type: str
    row_type: str  # of its result: one lane for each row
    identity: str
    combine: str  # C for folding `a` and `b`
    combine_scalars: str
    steps: str
    is_short: bool
    by_fours: bool  # for a CPU's least or greatest of stored elements, which is bound by each comparison's latency
    turns: int  # of each member of a team, if they are few enough to unroll; otherwise 0
    is_shuffled: bool


@dataclass(frozen=True)
class _Sharing:
    team: int  # work-items for each row
    rows: int  # for each work-group


def emit(group: Group, target: Target) -> Launch:
    for direction in ("along", "across", "scalar"):
        rows = _Rows(group, target, direction)
        if direction == "scalar" or rows.lanes > 1:
            hooks = rows.hooks()
            if rows.is_contiguous or direction == "scalar":
                break
    sizes = current(rows.count), current(rows.lengths[0]), len(rows.reductions)
    return tunable(f"rows/{target.schedule} {direction}", sizes, rows.candidates(), partial(rows.emit, hooks), target)


class _Rows:
    def __init__(self, group: Group, target: Target, direction: str) -> None:
        self.group, self.target, self.signature = group, target, group.signature(target)
        self.root = group.views[-1].inputs[0] if group.views else group.result
        self.reductions = list(reversed(group.reductions))
        self.is_across = direction == "across"
        self.is_contiguous = True  # whether the reductions read whole vectors

        index = group.reductions[self.reductions[0]]
        is_copied = isinstance(self.root.op, p.Copy) and self.root.inputs[0] in group.reductions
        axes = _storage_order(self.root.inputs[0] if is_copied else self.root)  # its loads far outnumber its stores
        kept = [axis for axis in axes if any(depends_on(each, f"i{axis}") for each in index)]
        self.column_axes = [axis for axis in axes if axis not in kept]
        self.outer_axes, self.inner_axes = (kept[:-1], kept[-1:]) if self.is_across else (kept, [])
        self.outer, self.inner = _extent(self.root, self.outer_axes), _extent(self.root, self.inner_axes)
        self.lengths = [_extent(each.inputs[0], _reduced_axes(each)) for each in self.reductions]
        self.lanes = (
            1 if direction == "scalar" else lanes_for(self.inner if self.is_across else self.lengths[0], target)
        )
        self.row_lanes, self.step_lanes = (self.lanes, 1) if self.is_across else (1, self.lanes)
        self.steps = [ceil_div(length, self.step_lanes) for length in self.lengths]
        self.count = self.outer * ceil_div(self.inner, self.row_lanes)

    def hooks(self) -> list[str]:
        return [self._term_hook(number) for number in range(len(self.reductions))] + [self._finish_hook()]

    def candidates(self) -> list[_Sharing]:
        steps, items = self.steps, self.target.group_size
        if self.target.is_cpu:
            usual = max(1, 256 // max(steps[0], 1)) if isinstance(steps[0], int) else 1 if self.is_across else 8
            return [_Sharing(1, rows) for rows in (usual, 4 * usual, ceil_div(usual, 4))]
        usual = self._team(estimate(self.count), max(map(estimate, steps)))
        teams = (usual, usual // 2, 2 * usual, usual // 4, 4 * usual)
        return [_Sharing(team, items // team) for team in teams if 1 <= team <= items]

    def emit(self, hooks: list[str], sharing: _Sharing) -> Launch:
        signature, target, steps, rows = self.signature, self.target, self.steps, self.count
        inner, team, per_group = ceil_div(self.inner, self.row_lanes), sharing.team, sharing.rows
        column_steps = ceil_div(_extent(self.root, self.column_axes), self.step_lanes)
        settings = {
            "ROWS": rows,
            "INNER": inner,
            "COLUMN_STEPS": column_steps,
            "ROWS_PER_GROUP": per_group,
            "TEAM": team,
            "passes": [_describe(self, *each, team) for each in zip(self.reductions, steps, strict=True)],
            "are_few_turns": _few_turns(column_steps, team) > 0,
            "step_lanes": self.step_lanes,
            "team": team,
            "is_across": self.is_across,
        }
        direction = "across rows" if self.is_across else "along a row"
        return self.group.launch(
            signature, f"rows/{target.schedule}.cl", hooks, settings,
            groups=ceil_div(rows, per_group), group_size=target.group_size,
            schedule=f"{self.lanes} lanes {direction}" + (f", {team} items a row" if team > 1 else ""),
            local_bytes=sum(target.group_size * self.row_lanes * max(x.dtype.itemsize, 4) for x in self.reductions),
        )  # fmt: skip

    def _team(self, rows: int, steps: int) -> int:
        """How many work-items share a row: enough to fill the device, and to coalesce loads along a row."""
        to_fill = power_of_two_from(self.target.limits.compute_units * 512 // max(rows, 1))
        side_by_side = 1 if not self.is_across or rows < 8 else 8 if steps < _LONG_ROW else 2
        most = min(power_of_two_from(steps) // 2, self.target.group_size // side_by_side)
        return 1 if steps <= _LONGEST_UNROLLED else max(1, min(most, to_fill if self.is_across else max(to_fill, 32)))

    def _hook(self, name: str, length: Size, known: int) -> tuple[Hook, dict[int, Size], Size]:
        """A hook that is given the first `known` reductions, its row's position on each kept axis, and its step."""
        axes = {"outer": self.outer, "inner": self.inner, "step": length}
        vector = "inner" if self.is_across else "step"
        lanes = 1 if axes[vector] == 1 else self.lanes
        hook = Hook(self.signature, name, axes, vector=vector, lanes=lanes, computed=self.group.computed)
        for number, reduction in enumerate(self.reductions[:known]):
            hook.give(reduction, f"reduced{number}", self.row_lanes)
        outer, inner, step = hook.index
        return hook, _spread(self.root, self.outer_axes, outer) | _spread(self.root, self.inner_axes, inner), step

    def _term_hook(self, number: int) -> str:
        reduction = self.reductions[number]
        assert isinstance(reduction.op, p.Reduce)
        hook, row, step = self._hook(f"term{number}", self.lengths[number], number)
        index = dict(enumerate(compose(self.group.reductions[reduction], _as_index(self.root, row))))
        index |= _spread(reduction.inputs[0], _reduced_axes(reduction), step)
        past_end = None if self.is_across else identity(reduction.op.function, reduction.dtype)
        code = hook.load(reduction.inputs[0], _as_index(reduction, index), past_end)
        self.is_contiguous &= not hook.body.lane_loops
        return code

    def _finish_hook(self) -> str:
        hook, row, step = self._hook("finish", _extent(self.root, self.column_axes), len(self.reductions))
        return self.group.store(hook, _as_index(self.root, row | _spread(self.root, self.column_axes, step)))


def _describe(rows: _Rows, reduction: Value, steps: Size, team: int) -> _Pass:
    assert isinstance(reduction.op, p.Reduce)
    function, dtype, signature = reduction.op.function, reduction.dtype, rows.signature
    is_stored = base_of(reduction.inputs[0]) not in rows.group.computed
    operands = [scalars.Term("(a)", dtype), scalars.Term("(b)", dtype)]
    is_word = team > 1 and not rows.is_across and signature.type(dtype) in ("float", "int", "uint")
    return _Pass(
        type=signature.type(dtype, rows.lanes),
        row_type=signature.type(dtype, rows.row_lanes),
        identity=scalars.literal(identity(function, dtype), dtype).code,
        combine=scalars.call(function, operands, of_any_lanes=rows.lanes > 1),
        combine_scalars=scalars.call(function, operands),
        steps=signature.index(steps),
        is_short=isinstance(steps, int) and steps <= _LONGEST_UNROLLED,
        by_fours=rows.target.is_cpu and function in ("max", "min") and is_stored,
        turns=_few_turns(steps, team),
        is_shuffled=is_word and signature.use(capabilities.shuffle(rows.target)),
    )


def _few_turns(steps: Size, team: int) -> int:
    return ceil_div(steps, team) if team > 1 and isinstance(steps, int) and steps <= _LONGEST_UNROLLED * team else 0


def _storage_order(value: Value) -> list[int]:
    return [axis for axis in value.order or range(value.rank) if value.shape[axis] != 1]


def _reduced_axes(reduction: Value) -> list[int]:
    assert isinstance(reduction.op, p.Reduce)
    return [axis for axis in _storage_order(reduction.inputs[0]) if axis in reduction.op.axes]


def _extent(value: Value, axes: list[int]) -> Size:
    return product(value.shape[axis] for axis in axes)


def _spread(value: Value, axes: list[int], offset: Size) -> dict[int, Size]:
    return dict(zip(axes, unflatten(offset, [value.shape[axis] for axis in axes]), strict=True))


def _as_index(value: Value, positions: dict[int, Size]) -> Index:
    return tuple(positions.get(axis, 0) for axis in range(value.rank))
