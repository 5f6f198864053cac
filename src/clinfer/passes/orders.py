"""The order in which each value's axes lie in memory. A value follows its inputs, so channels-last spreads."""

from clinfer.ir import primitives as p
from clinfer.ir import views
from clinfer.ir.expr import evaluate
from clinfer.ir.graph import in_order
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import concrete
from clinfer.ir.value import Value


def _is_weight(value: Value) -> bool:
    return value.is_constant or isinstance(views.base_of(value).op, p.Dequantize)


class Orders:
    def __init__(self) -> None:
        self._strides: dict[Value, list[float]] = {}  # the mean distance in memory between neighbours on each axis

    def assign(self, root: Value) -> Value:
        """Gives an order to a value, and to those behind it that have none yet."""
        for value in in_order([root], stop=self._strides.__contains__):
            if value.is_constant and not views.is_view(value):
                value.order = None
            elif views.is_view(value):
                self._strides[value] = self._view_strides(value)
                value.order = self._order_of(value)
                continue
            elif isinstance(value.op, p.Dequantize) and value.rank > 1:  # its panels interleave neighbouring rows
                value.order = (*range(value.rank - 2), value.rank - 1, value.rank - 2)
            elif isinstance(value.op, p.Map | p.Cast | p.Bitcast | p.Concat | p.Gather | p.Reduce | p.Require):
                value.order = next(filter(None, (each.order for each in value.inputs if not _is_weight(each))), None)
            shape, strides, step = concrete(value.shape), [0.0] * value.rank, 1
            for axis in reversed(value.order or range(value.rank)):
                strides[axis], step = step, step * shape[axis]
            self._strides[value] = strides
        return root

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

    def _order_of(self, view: Value) -> tuple[int, ...] | None:
        """None for row-major, and for a broadcast, which has no say."""
        strides = self._strides[view]
        spanned = [axis for axis, size in enumerate(view.shape) if size != 1]
        order = sorted(spanned, key=lambda axis: -strides[axis])
        if order == spanned or not all(strides[axis] for axis in spanned):
            return None
        return (*(axis for axis in range(view.rank) if axis not in spanned), *order)
