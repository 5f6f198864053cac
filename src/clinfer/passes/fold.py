"""Constant and shape folding, and the removal of work on empty tensors.

Only small values are folded here. Large constants stay as recipes, which the runtime evaluates once for all plans.
"""

import operator
from collections.abc import Callable

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.build import concat
from clinfer.ir.dtypes import BOOL, INT32, INT64, Array, DType, highest, lowest
from clinfer.ir.expr import Expr, Size, scope_of
from clinfer.ir.functions import identity
from clinfer.ir.graph import Graph, in_order
from clinfer.ir.sizes import concrete, equal
from clinfer.ir.value import Value, constant, from_sizes, full
from clinfer.ir.views import along_axis

LARGEST_FOLDED = 64


def _truncate(a: Size, b: Size) -> Size:
    if not b:
        return 0
    quotient = (-a if a < 0 else a) // (-b if b < 0 else b)
    return quotient if (a < 0) == (b < 0) else -quotient


_ON_SIZES: dict[str, Callable[..., object]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncate,
    "rem": lambda a, b: a - _truncate(a, b) * b if b else 0,
    "neg": operator.neg,
    "abs": lambda a: -a if a < 0 else a,
    "max": max,
    "min": min,
    "equal": equal,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, a, b: a if condition else b,
}


def run(graph: Graph) -> Graph:
    return graph.rewrite(lambda value, _: without_empties(value := with_known_zeros(value)) or fold(value))


def with_known_zeros(value: Value) -> Value:
    """A size such as n - 2 may be 0. This makes it a plain 0, under a guard, which is all that later code looks for."""
    shape = tuple(0 if isinstance(size, Expr) and equal(size, 0) else size for size in value.shape)
    return value if shape == value.shape or isinstance(value.op, p.Standalone) else full(shape, 0, value.dtype)


def fold_new(root: Value) -> Value:
    """Folds what was just built on top of values that have their origin already."""
    folded: dict[Value, Value] = {}
    for value in in_order([root], stop=lambda value: value.origin is not None):
        folded[value] = fold(value.with_inputs([folded.get(each, each) for each in value.inputs]))
    return folded.get(root, root)


def fold(value: Value) -> Value:
    """A small value whose inputs are constants or sizes, as a constant or as sizes itself."""
    if not all(isinstance(each.op, p.Constant | p.Sizes) for each in value.inputs) or not value.inputs:
        return value
    if isinstance(value.op, p.Standalone | p.Copy | p.Dequantize):
        return value
    if not is_shape_arithmetic(value):
        return value
    if value.is_constant:
        arrays = [each.op.array for each in value.inputs if isinstance(each.op, p.Constant)]
        return constant(reference.compute(value, arrays), value.dtype)
    sizes = _fold_sizes(value)
    if sizes is None or not all(_fits(size, value.dtype) for size in sizes.flat):
        return value
    return from_sizes(sizes.ravel().tolist(), concrete(value.shape), value.dtype)


def is_shape_arithmetic(value: Value) -> bool:
    """Whether a step is small enough to be that, given that its inputs are."""
    is_small = all(isinstance(size, int) for size in value.shape) and int(value.size) <= LARGEST_FOLDED
    return is_small and not isinstance(value.op, p.Input | p.Dequantize)


def _fits(size: Size, dtype: DType) -> bool:
    """Arithmetic on sizes never wraps around, as that on tensors does."""
    return dtype.kind != "i" or int(lowest(dtype)) <= size <= int(highest(dtype))


def _as_sizes(value: Value) -> Array:
    """A constant's or a size tensor's elements as Python objects."""
    if isinstance(value.op, p.Constant):
        return value.op.array.astype(object)
    assert isinstance(value.op, p.Sizes)
    return np.fromiter(value.op.sizes, object).reshape(concrete(value.shape))


def _fold_sizes(value: Value) -> Array | None:
    op, inputs = value.op, value.inputs
    if any(each.dtype not in (BOOL, INT32, INT64) or int(each.size) > LARGEST_FOLDED for each in inputs):
        return None
    match op:
        case p.Cast() if value.dtype in (INT32, INT64) or value.dtype.kind == "f":
            return _as_sizes(inputs[0])
        case p.Cast() if value.dtype == BOOL:
            return np.asarray(np.frompyfunc(bool, 1, 1)(_as_sizes(inputs[0])), object)
        case p.Map(function) if function in _ON_SIZES:
            return np.asarray(np.frompyfunc(_ON_SIZES[function], len(inputs), 1)(*map(_as_sizes, inputs)), object)
        case p.Reduce("add" | "mul" as function, axes):
            return np.asarray((np.sum if function == "add" else np.prod)(_as_sizes(inputs[0]), axes, keepdims=True))
        case p.Gather() if isinstance(inputs[1].op, p.Constant):
            return reference.compute(value, [_as_sizes(inputs[0]), inputs[1].op.array])
        case p.Reindex(index) if any(map(scope_of, index)):
            return None
        case p.Reshape() | p.Reindex() | p.Concat():
            return reference.compute(value, [_as_sizes(each) for each in inputs])
    return None


def without_empties(value: Value) -> Value | None:
    if (
        isinstance(value.op, p.Part)
        and isinstance((whole := value.inputs[0]).op, p.Scatter)
        and 0 in whole.inputs[2].shape
    ):
        return whole.inputs[0]
    # An empty standalone primitive has empty parts, and a format may have no floats or no words.
    if isinstance(value.op, p.Standalone | p.Dequantize):
        return None
    if 0 in value.shape:
        return full(value.shape, 0, value.dtype)
    if not any(0 in each.shape for each in value.inputs):
        return None
    match value.op:
        case p.Reduce(function):
            return full(value.shape, identity(function, value.dtype), value.dtype)
        case p.MatMul() | p.Conv() if len(value.inputs) == 3:
            axis = 1 if isinstance(value.op, p.Conv) else value.rank - 1
            return along_axis(value.inputs[2], axis, value.rank).broadcast_to(value.shape)
        case p.Write():
            return value.inputs[0]
        case p.Inline():
            return None
        case p.Concat(axis):
            return concat(value.inputs, axis)
        case p.Reindex(_, fill):
            return full(value.shape, fill or 0, value.dtype)
    return full(value.shape, 0, value.dtype)
