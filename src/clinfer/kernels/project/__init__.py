"""Products with packed weights, which are decoded on their way from memory.

The weights' rows lie interleaved in panels, so each lane of a vector decodes its own row with the same shifts, and any
format needs only scalar arithmetic. For a long prompt a GPU uses the `gemm` template, whose loader decodes likewise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from clinfer.codegen import capabilities
from clinfer.codegen.hooks import Hook
from clinfer.codegen.multiply import quads_unit
from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.blocking import stored_blocked
from clinfer.ir.decoding import decode, heights_of
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.formats import Format
from clinfer.ir.sizes import estimate
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value
from clinfer.kernels.choosing import tunable
from clinfer.kernels.group import Group
from clinfer.kernels.launch import Launch
from clinfer.kernels.project import schedules, sharing
from clinfer.kernels.project.walk import BlockWalk, Walk, words_of
from clinfer.kernels.staging import HALVES, Operand
from clinfer.runtime.target import Target

PANEL = 16
_MOST_DEPTH = 2**17  # a CPU's work-item keeps copies of its row of x on the stack


def packed(weights: Value) -> Value:
    """The same weights, read from panels. Constants are rearranged once, at load."""
    letters = "abcdefg"[: weights.rank + 1]
    tag = f"{letters[:-3]}{letters[-3].upper()}{letters[-2:]}{PANEL}{letters[-3]}"
    if any(isinstance(views.base_of(x).op, p.Copy) for x in weights.inputs):  # they are in panels already
        return weights
    return weights.with_inputs([stored_blocked(x, tag) if x.is_constant and x.size else x for x in weights.inputs])


def format_of(weights: Value) -> Format:
    assert isinstance(weights.op, p.Dequantize)
    return weights.op.format


def run_of(projection: Value) -> int:
    return max(format_of(each).run for each in projection.inputs if isinstance(each.op, p.Dequantize))


def is_tiled(value: Value, target: Target) -> bool:
    """Whether it is a projection whose rows share the weights that are decoded."""
    is_plain = isinstance(value.op, p.Project) and not value.op.is_indexed
    return is_plain and not sharing.are_separate(value.shape[0], target)


@dataclass(frozen=True)
class _Matrix:
    """As the templates need it."""

    name: int
    group: int  # weights of a run that share a scale
    firsts: range  # of those groups
    walk: Walk
    has_scales: bool
    has_offsets: bool
    heights: tuple[Size, ...]  # of a run's codes, if they are converted in place
    fields: list[tuple[str, Size]]  # for its floats and its words, the hook that finds a panel, and the bytes of a row


@dataclass(frozen=True)
class _Part:
    """Neighbouring columns of the result, with a matrix for each sum that the epilogue takes."""

    matrices: list[_Matrix]
    first_vector: int
    vectors: int
    first_tile: int
    end_tile: int


def emit(group: Group, target: Target) -> Launch:
    projection = _Projection(group, target)
    columns, depth, run = int(projection.sums[0].shape[1]), projection.depth, projection.walk.length
    sizes: tuple[int, ...] = columns, depth
    if projection.is_interleaved:
        rows = estimate(projection.rows)
        heights = sharing.tile_rows(
            projection.block_rows or rows, len(projection.sums), len(projection.weights[0]), target
        )
        candidates, sizes = schedules.gpu_rows(rows, columns, depth // run, heights, target), (rows, *sizes)
    elif not target.is_cpu:
        sizes = columns, projection.terms * depth
        candidates = schedules.gpu(*sizes, run, len(projection.sums), target)
    else:
        tiles = schedules.cpu_tiles(columns, depth, run, target, projection.block_rows)
        candidates = tiles if projection.is_tiled else schedules.cpu_row()
    kind = f"project/{candidates[0].template} {projection.formats}{', gated' * bool(group.twins)}"
    kind += ", grouped" * bool(projection.tiles) + ", fp16" * projection.has_matrices
    return tunable(kind, sizes, candidates, lambda each: _Projection(group, target).emit(each), target)


class _Projection:
    def __init__(self, group: Group, target: Target) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, p.Project)
        self.group, self.target, self.signature = group, target, group.signature(target)
        self.sums, self.epsilon = [group.anchor, *group.twins], group.anchor.op.epsilon
        self.x, self.gain = group.anchor.inputs[0], None if self.epsilon is None else group.anchor.inputs[-1]
        self.weights = [[each for each in value.inputs if isinstance(each.op, p.Dequantize)] for value in self.sums]
        self.rows, self.depth = self.x.shape[0], int(self.x.shape[1])
        self.choices = group.anchor.inputs[2] if group.anchor.op.is_indexed else None
        self.terms, self.checked = group.anchor.op.terms, None if group.anchor.op.clamps else group.anchor
        self.tiles = group.anchor.inputs[-1] if group.anchor.op.is_grouped else None
        self.block_rows = int(self.rows // self.tiles.shape[0]) if self.tiles else None
        self.is_tiled = is_tiled(group.anchor, target)
        self.is_interleaved = self.is_tiled and not target.is_cpu
        self.is_cpu_row = target.is_cpu and not self.is_tiled
        self.has_matrices = self.is_interleaved and self.signature.use(quads_unit(target))
        self.walk = self._fitted_walk(max(map(run_of, self.sums)))
        self.formats = ", ".join(dict.fromkeys(format_of(each).name for weights in self.weights for each in weights))
        self.hooks: list[str] = []

    def emit(self, schedule: schedules.Schedule) -> Launch:
        parts, lanes, rows = self._parts(schedule.vectors), self.target.lanes, self.sums[0].shape[0]
        own = self._interleaved_settings() if self.is_interleaved else {}
        if not self.is_interleaved:
            self._add_x_hooks()
        if isinstance(schedule, schedules.Gpu):
            self.signature.use(capabilities.first(capabilities.PREFETCHES, self.target))
            own |= {"is_cramped": self.walk.is_cramped, "is_fitted": self.target.architecture.is_fitted}
            own["TERMS"] = self.terms
            own["has_shuffles"] = self.signature.use(capabilities.shuffle(self.target))
        strip = 1
        if self.is_cpu_row:
            strip = own["STRIP"] = schedules.strip_of(parts[-1].end_tile, estimate(rows), self.target)
        self._add_choice_hook()
        self._add_rows_hook()
        self._add_store_hook()
        settings = schedule.settings() | own | {
            "VECTOR": f"float{lanes}", "LANES": lanes, "ROWS": rows, "DEPTH": self.depth, "RUN": self.walk.length,
            "TILE_VECTORS": schedule.vectors, "TILES": parts[-1].end_tile, "SUMS": len(self.sums),
            "parts": parts, "epsilon": self.epsilon, "lanes": lanes, "is_grouped": bool(self.tiles),
            "is_unrolled": self.target.architecture.is_fitted or self.has_matrices,
        }  # fmt: skip
        return self.group.launch(
            self.signature, f"project/{schedule.template}.cl", self.hooks, settings,
            groups=schedule.row_blocks(rows) * ceil_div(parts[-1].end_tile, strip), group_size=schedule.items,
            schedule=f"{self.formats} in tiles of {schedule.vectors * lanes} columns"
            + ", fp16 matrix instructions" * self.has_matrices,
            operations=2 * len(self.sums) * self.sums[0].size * self.terms * self.depth,
            local_bytes=schedule.local_bytes(self.walk.length, len(self.sums)),
        )  # fmt: skip

    def _fitted_walk(self, whole: int) -> Walk:
        lanes, rows = self.target.lanes, sharing.most_rows(len(self.sums), self.target) if self.is_interleaved else 1
        words = max(sum(words_of(each, whole) for each in part) for part in zip(*self.weights, strict=True))
        return Walk.fitted(self.depth, whole, lanes * words + rows * whole, self.target)

    def _parts(self, tile_vectors: int) -> list[_Part]:
        parts: list[_Part] = []
        first_vector = first_tile = 0
        for weights in zip(*self.weights, strict=True):
            vectors = ceil_div(int(weights[0].shape[-2]), self.target.lanes)
            end_tile = first_tile + ceil_div(vectors, tile_vectors)
            matrices = [self._add_weight_hooks(each, len(parts) + place) for place, each in enumerate(weights)]
            parts.append(_Part(matrices, first_vector, vectors, first_tile, end_tile))
            first_vector, first_tile = first_vector + vectors, end_tile
        return parts

    def _add_weight_hooks(self, weights: Value, name: int) -> _Matrix:
        """With `k` a constant of an unrolled loop, the compiler works out every shift, and loads each word once."""
        format = format_of(weights)
        heights = heights_of(format) if self.is_cpu_row else ()
        decoded = decode(weights, in_place=bool(heights))
        walk = BlockWalk.around(self.walk, weights, format) if self.is_cpu_row else self.walk
        axes = {"matrix": product(weights.shape[:-2]), "column": _rows_to_read(weights, self.target.lanes)}
        axes |= walk.axes(in_fours=self.is_interleaved)  # so that a work-item's shifts are the same in every step
        for role, value in decoded._asdict().items():
            if value is not None:
                hook = Hook(self.signature, f"{role}{name}", axes, vector="column", lanes=self.target.lanes)
                matrix, column, *rest = hook.index
                index = (matrix, column, walk.position(rest))[-weights.rank :]
                walk.merge(hook)
                self.hooks.append(hook.load(hook.body.inline(value, weights.inputs), index))
        fields = [self._add_panel_hook(x, f"find{name}_{place}") for place, x in enumerate(weights.inputs) if x.size]
        group = walk.neighbours(format.group_length if decoded.scales else self.depth)
        firsts = range(0, self.walk.length, group)
        has_scales, has_offsets = decoded.scales is not None, decoded.offsets is not None
        return _Matrix(name, group, firsts, walk, has_scales, has_offsets, heights, fields)

    def _add_panel_hook(self, field: Value, name: str) -> tuple[str, Size]:
        hook = Hook(
            self.signature, name, {"matrix": product(field.shape[:-3]), "panel": ceil_div(field.shape[-3], PANEL)}
        )
        found = views.access(field, (hook.index[0], PANEL * hook.index[1], 0, 0)[-field.rank :])
        address = f"(global const char *)({self.signature.buffer(found.base)} + ({self.signature.index(found.offset)}))"
        self.hooks.append(hook.function("global const char *", f"return {address};"))
        return name, product(field.shape[-2:]) * stored_as(field).itemsize

    def _interleaved_settings(self) -> dict[str, object]:
        axes = {"row": self.rows, **self.walk.axes(in_fours=True, chunk=HALVES), "own": HALVES}
        x = Operand("x", self.x, axes, lambda i: (i[0], self.walk.position(i[1:-1], HALVES) + i[-1]), self.walk.merge)
        if self.has_matrices:
            hook = x.chunk_of_halves(self.signature, "own")
        else:
            hook = x.loader(self.signature, "own", HALVES, ends_in_zeros=False)
        return {
            "staging": hook,
            "has_matrices": self.has_matrices,
            "run": self.walk.length,
            "BLOCK_ROWS": self.block_rows or 0,
        }

    def _add_x_hooks(self) -> None:
        if self.is_tiled:
            hook = Hook(self.signature, "find_row", {"row": self.rows})
            found = hook.body.access(self.x, (hook.index[0], 0))
            address = f"{self.signature.buffer(found.base)} + ({self.signature.index(found.offset)})"
            self.hooks.append(hook.function("global const float *", f"return {address};"))
            return
        lanes, walk = self.target.lanes, self.walk
        axes: dict[str, Size] = {"k": self.depth}
        if walk.pieces > 1:
            axes = {**walk.axes(chunk=lanes), "own": lanes}
        for name, value, outer in ("load_x", self.x, {"row": self.rows}), ("load_gain", self.gain, {}):
            if value:
                hook = Hook(self.signature, name, outer | axes, vector=list(axes)[-1], lanes=lanes)
                *inner, last = hook.index[len(outer) :]
                position = walk.position(inner, lanes) + last if inner else last
                if inner:
                    hook.merge("k", *axes)
                self.hooks.append(hook.load(value, (*hook.index[: len(outer)], position)))

    def _add_choice_hook(self) -> None:
        hook = Hook(self.signature, "matrix_for", {"row": self.rows})
        chosen: Size = 0
        if self.tiles and self.block_rows:
            given = hook.body.element(self.tiles, (hook.index[0] // self.block_rows, 0))
            chosen, _ = hook.body.position(given, self.weights[0][0].shape[0], None)
        elif self.choices:
            given = hook.body.element(self.choices, hook.index)
            chosen, _ = hook.body.position(given, self.weights[0][0].shape[0], self.checked)
        self.hooks.append(hook.function("index", f"return {self.signature.index(chosen)};"))

    def _add_rows_hook(self) -> None:
        if self.tiles:
            hook = Hook(self.signature, "used_rows", {"block": self.tiles.shape[0]})
            self.hooks.append(hook.load(self.tiles, (hook.index[0], 1)))

    def _add_store_hook(self) -> None:
        axes, lanes = dict(zip(("row", "column"), self.sums[0].shape, strict=True)), self.target.lanes
        hook = Hook(self.signature, "store", axes, vector="column", lanes=lanes, computed=self.group.computed)
        for number, value in enumerate(self.sums):
            hook.give(value, f"sum{number}", lanes)
        self.hooks.append(self.group.store(hook, hook.index))


def _rows_to_read(weights: Value, lanes: int) -> int:
    """Whole vectors, if a panel's padding allows. Hundreds of loads of part of one take minutes to compile."""
    rows = int(weights.shape[-2])
    whole = ceil_div(rows, lanes) * lanes
    fields = (each for each in weights.inputs if each.size)
    ends = (views.access(x, views.replaced([size - 1 for size in x.shape], x.rank - 3, whole - 1)) for x in fields)
    return whole if all(not end.conditions and end.offset < end.base.size for end in ends) else rows


def fits(weights: Sequence[Value]) -> bool:
    """Whether one launch can take these matrices."""
    whole_runs = all(int(each.shape[-1]) % format_of(each).run == 0 for each in weights)
    is_small = len(weights) <= 8 and int(weights[0].shape[-1]) <= _MOST_DEPTH
    return whole_runs and is_small and all(int(each.shape[-2]) % PANEL == 0 for each in weights[:-1])
