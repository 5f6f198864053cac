"""The Reduce family, running totals, arg-max and global pooling."""

from collections.abc import Callable, Sequence
from functools import partial

from clinfer.frontends.onnx.registry import Ints, operator
from clinfer.ir.build import reduce
from clinfer.ir.value import Value, apply
from clinfer.nn import reductions as nn
from clinfer.nn.scans import cumulative

Reduction = Callable[[Value, Sequence[int]], Value]

_REDUCTIONS: dict[str, Reduction] = {
    "Sum": partial(reduce, "add"),
    "Prod": partial(reduce, "mul"),
    "Max": partial(reduce, "max"),
    "Min": partial(reduce, "min"),
    "Mean": nn.mean,
    "L1": lambda x, axes: reduce("add", apply("abs", x), axes),
    "L2": nn.l2_norm,
    "LogSum": nn.log_sum,
    "LogSumExp": nn.log_sum_exp,
    "SumSquare": lambda x, axes: reduce("add", x * x, axes),
}


def _reduce(
    reduction: Reduction, x: Value, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    axes = [x.axis(axis) for axis in axes or ([] if noop_with_empty_axes else range(x.rank))]
    return _kept(reduction(x, axes), axes, keepdims)


def _arg_extreme(function: str, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return _kept(nn.arg_extreme(function, x, axis, last=bool(select_last_index)), [x.axis(axis)], keepdims)


def _kept(y: Value, axes: Sequence[int], keepdims: int) -> Value:
    return y if keepdims else y.reshape([size for axis, size in enumerate(y.shape) if axis not in axes])


for _name, _reduction in _REDUCTIONS.items():
    operator("Reduce" + _name)(partial(_reduce, _reduction))
operator("ArgMax")(partial(_arg_extreme, "max"))
operator("ArgMin")(partial(_arg_extreme, "min"))


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return nn.mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reduce("max", x, range(2, x.rank))


def _cumulative(function: str, x: Value, axis: Ints, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return cumulative(function, x, axis[0], exclusive=bool(exclusive), reverse=bool(reverse))


operator("CumSum")(partial(_cumulative, "add"))
operator("CumProd")(partial(_cumulative, "mul"))
