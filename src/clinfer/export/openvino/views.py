"""A `Reindex` as slices, pads, reshapes and a transpose where those are exact, and as a gather otherwise."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from clinfer.export.openvino.library import Node, integers, literal, ops
from clinfer.export.openvino.sizes import SizeNodes
from clinfer.ir.dtypes import DType, Number
from clinfer.ir.expr import Size, Variable, never_negative, product, stride, substitute, variables
from clinfer.ir.indexing import flatten
from clinfer.ir.sizes import Shape, current
from clinfer.ir.views import replaced


class Compact(NamedTuple):
    """A tensor that is not yet broadcast: it may have size 1 along any axis on which its elements do not vary."""

    node: Node
    shape: Shape


def reindex(
    sizes: SizeNodes, x: Compact, index: Sequence[Size], shape: Shape, fill: Number | None, dtype: DType
) -> Compact:
    """With a `fill`, `x` must have its whole shape."""
    used = [each.name for at in index for each in variables(at)]
    kept = tuple(size if f"i{axis}" in used else 1 for axis, size in enumerate(shape))
    view = _View(sizes, x, tuple(index), None if fill is None else literal(fill, dtype))
    if len(set(used)) == len(used) and view.separate():
        return Compact(view.arranged(kept), kept)
    return Compact(_gathered(sizes, x, index, len(shape), view.fill), kept)


def _line(index: Size) -> tuple[Size, dict[Variable, Size]] | None:
    """Where an affine index starts, and its step for each variable."""
    steps = {each: stride(index, each.name) for each in sorted(variables(index))}
    known = {each: step for each, step in steps.items() if step is not None}
    return (substitute(index, {each.name: 0 for each in steps}), known) if len(known) == len(steps) else None


def _is_inside(index: Size, extent: Size) -> bool:
    return never_negative(index) and never_negative(extent - 1 - index)


class _View:
    """What is left to do: take the elements `index` of `x`. Each step keeps that meaning, and simplifies the index."""

    def __init__(self, sizes: SizeNodes, x: Compact, index: Shape, fill: Node | None) -> None:
        self._sizes, (self._x, self._shape), self._index, self.fill = sizes, x, index, fill

    def separate(self) -> bool:
        """Tries to leave each axis indexed by one bare variable, or by none."""
        axis = 0
        while axis < len(self._shape):
            if len(variables(self._index[axis])) > 1 and not self._split(axis):
                return False
            if not self._slice(axis) and not self._pick(axis):
                return False
            axis += 1
        return True

    def arranged(self, shape: Shape) -> Node:
        places = [int(each.name[1:]) for at in self._index for each in variables(at)]
        if places == sorted(places):
            return self._x if self._shape == shape else self._sizes.reshape(self._x, shape)
        varying = tuple(size for size, at in zip(self._shape, self._index, strict=True) if at != 0)
        x = self._x if varying == self._shape else self._sizes.reshape(self._x, varying)
        x = ops.transpose(x, integers(np.argsort(places)))
        return x if len(places) == len(shape) else self._sizes.reshape(x, shape)

    def _split(self, axis: int) -> bool:
        """Makes rows of an axis, one for each step of the variable that moves furthest, if the rest stays in a row."""
        line, extent = _line(self._index[axis]), self._shape[axis]
        if line is None:
            return False
        start, steps = line
        outer = max(steps, key=lambda each: current(steps[each]))
        step = steps[outer]
        inner = self._index[axis] - start - step * outer.expr
        if not _is_inside(inner, step):
            return False
        if extent % step == 0 and _is_inside(start % step + inner, step):
            shape, index = (extent // step, step), (start // step + outer.expr, start % step + inner)
        else:
            # The last row may be cut short in the input. What pads it is never read, unless it is the fill.
            self._cut(axis, start, outer.extent * step, 1, may_leave=True)
            shape, index = (outer.extent, step), (outer.expr, inner)
        self._shape = (*self._shape[:axis], *shape, *self._shape[axis + 1 :])
        self._index = (*self._index[:axis], *index, *self._index[axis + 1 :])
        self._x = self._sizes.reshape(self._x, self._shape)
        return True

    def _slice(self, axis: int) -> bool:
        line = _line(self._index[axis])
        if line is None:
            return False
        start, steps = line
        position, count, step = next(((each.expr, each.extent, step) for each, step in steps.items()), (0, 1, 1))
        if never_negative(step - 1):
            self._cut(axis, start, count, step, may_leave=self.fill is not None)
        elif never_negative(-step - 1):
            self._cut(axis, start + step * (count - 1), count, -step, may_leave=self.fill is not None)
            self._x = ops.slice(self._x, *(integers([each]) for each in (-1, np.iinfo(np.int32).min, -1, axis)))
        else:
            return False
        self._index = replaced(self._index, axis, position)
        return True

    def _pick(self, axis: int) -> bool:
        """A gather along one axis needs only a vector of positions."""
        at = self._index[axis]
        if self.fill is not None and not _is_inside(at, self._shape[axis]):
            return False
        (only,) = variables(at)
        positions = self._sizes.index(substitute(at, {only.name: Variable("i0", only.extent).expr}), 1)
        self._x = ops.gather(self._x, positions, integers(axis))
        self._shape, self._index = replaced(self._shape, axis, only.extent), replaced(self._index, axis, only.expr)
        return True

    def _cut(self, axis: int, start: Size, count: Size, step: Size, *, may_leave: bool) -> None:
        extent, stop, sizes = self._shape[axis], start + step * (count - 1) + 1, self._sizes
        first, last = sizes.one(start), sizes.one(stop)
        is_all = step == 1 and (start, stop) == (0, extent)
        if may_leave and not (never_negative(start) and never_negative(extent - stop)):
            before, after = (ops.maximum(sizes.one(each), integers([0])) for each in (-start, stop - extent))
            only_here = integers(np.arange(len(self._shape)) == axis)
            pads = (ops.multiply(each, only_here) for each in (before, after))
            self._x = ops.pad(self._x, *pads, "constant", self.fill)
            first, last = ops.add(first, before), ops.add(last, before)
            is_all = step == 1 and never_negative(-start) and never_negative(stop - extent)
        if not is_all:
            self._x = ops.slice(self._x, first, last, sizes.one(step), integers([axis]))
        self._shape = replaced(self._shape, axis, count)


def _gathered(sizes: SizeNodes, x: Compact, index: Sequence[Size], rank: int, fill: Node | None) -> Node:
    flat, offsets = sizes.reshape(x.node, [product(x.shape)]), sizes.index(flatten(index, x.shape), rank)
    margins = [
        margin
        for at, extent in zip(index, x.shape, strict=True)
        for margin in (at, extent - 1 - at)
        if fill is not None and not never_negative(margin)
    ]
    if not margins:
        return ops.gather(flat, offsets, integers(0))
    is_inside = reduce(ops.logical_and, (ops.greater_equal(sizes.index(each, rank), integers(0)) for each in margins))
    return ops.select(is_inside, ops.gather(flat, ops.select(is_inside, offsets, integers(0)), integers(0)), fill)
