"""The order in which each value's axes lie in memory. A value follows its inputs, so channels-last spreads."""

from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.expr import Size, evaluate, stride
from clinfer.ir.graph import in_order
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import concrete
from clinfer.ir.storage import Elementwise, in_full_precision, is_generated, is_plain
from clinfer.ir.value import Value


def _is_weight(value: Value) -> bool:
    return value.is_constant or isinstance(views.base_of(value).op, p.Dequantize)


class Orders:
    def __init__(self) -> None:
        self._ordered: dict[Value, Value] = {}
        self._strides: dict[Value, list[float]] = {}  # the mean distance in memory between neighbours on each axis

    def assign(self, root: Value) -> Value:
        """The same value with an order, on inputs that have theirs."""
        for value in in_order([root], stop=self._ordered.__contains__):
            ordered = self._ordered[value] = self._with_order(
                value.with_inputs([self._ordered[x] for x in value.inputs])
            )
            self._ordered[ordered] = ordered
        return self._ordered[root]

    def plain(self, value: Value) -> Value:
        """For a kernel that takes a plain pointer."""
        value = self.assign(in_full_precision(value))
        return value if is_plain(value) else value.copy()

    def channels_adjacent(self, x: Value) -> Value:
        return x if self.step(x, x.rank - 1) == (x.shape[-1] != 1) else x.copy()

    def step(self, value: Value, axis: int) -> Size | None:
        """The distance in memory between neighbours along an axis, if it is even and none of them is padding."""
        found = views.access(self.assign(value), axes_of(value.shape))
        return None if is_generated(found.base) or found.conditions else stride(found.offset, f"i{axis}")

    def _with_order(self, value: Value) -> Value:
        if views.is_view(value):
            strides = self._view_strides(value)
            value = value.laid_out(_view_order(value, strides))
        else:
            value = value.laid_out(_stored_order(value))
            shape, strides, step = concrete(value.shape), [0.0] * value.rank, 1
            for axis in reversed(value.order or range(value.rank)):
                strides[axis], step = step, step * shape[axis]
        self._strides[value] = strides
        return value

    def _view_strides(self, view: Value) -> list[float]:
        inner, shape = self._strides[view.inputs[0]], concrete(view.shape)
        if views.base_of(view).is_constant:
            return [0.0] * view.rank
        index = views.source_index(view, axes_of(view.shape))

        def offset(at: dict[str, int]) -> float:
            return float(sum(evaluate(each, at) * step for each, step in zip(index, inner, strict=True)))

        start = offset({}) if 0 not in shape else 0
        return [
            abs(offset({f"i{n}": size - 1}) - start) / (size - 1) if size > 1 and 0 not in shape else 0
            for n, size in enumerate(shape)
        ]


def _stored_order(value: Value) -> tuple[int, ...] | None:
    if isinstance(value.op, p.Dequantize) and value.rank > 1:  # its panels interleave neighbouring rows
        return *range(value.rank - 2), value.rank - 1, value.rank - 2
    if value.is_constant or not isinstance(value.op, Elementwise | p.Reduce):
        return None
    return next(filter(None, (each.order for each in value.inputs if not _is_weight(each))), None)


def _view_order(view: Value, strides: list[float]) -> tuple[int, ...] | None:
    """None for row-major, and for a broadcast, which has no say."""
    spanned = [axis for axis, size in enumerate(view.shape) if size != 1]
    order = sorted(spanned, key=lambda axis: -strides[axis])
    if order == spanned or not all(strides[axis] for axis in spanned):
        return None
    return (*(axis for axis in range(view.rank) if axis not in spanned), *order)
