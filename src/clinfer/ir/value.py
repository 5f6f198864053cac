"""A value is one application of a primitive. Its operators broadcast as NumPy's do, but never change the type."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import BOOL, INT64, DType, Narrow, Number, computed_as, from_numpy, is_supported
from clinfer.ir.expr import Expr, Size, product, scope_of
from clinfer.ir.functions import FUNCTIONS
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import Shape, current, equal, same_shape, show


class Value:
    __slots__ = ("dtype", "exact_type", "inputs", "is_constant", "is_halved", "op", "order", "origin", "shape")

    def __init__(self, op: p.Primitive, inputs: Sequence[Value], shape: Sequence[Size], dtype: DType) -> None:
        self.op, self.inputs, self.shape, self.dtype = op, tuple(inputs), tuple(shape), dtype
        self.origin: str | None = None  # the model's node that it came from
        self.order: tuple[int, ...] | None = None  # its axes in memory, outermost first; None is row-major
        self.is_halved = False  # whether memory holds it in half precision, whatever its type
        self.is_constant: bool = (
            not isinstance(op, p.Input | p.Sizes | p.Dequantize | p.Pieces)
            and all(each.is_constant for each in self.inputs)
            and all(isinstance(size, int) for size in self.shape)
            and not (isinstance(op, p.Reindex) and any(map(scope_of, op.index)))
            and not (isinstance(op, p.Conv | p.Depthwise) and any(map(scope_of, op.window.before + op.window.after)))
        )
        self.exact_type: DType = self._exact_type()

    def _exact_type(self) -> DType:
        """The narrowest that is known to hold its elements: a computed half has not been rounded yet."""
        if isinstance(self.op, p.Reshape | p.Reindex | p.Copy | p.Write):
            return self.inputs[0].exact_type
        if isinstance(self.op, p.Constant):
            dtype: DType = self.op.array.dtype
            return dtype
        return self.dtype if isinstance(self.op, p.Input | p.Cast) else computed_as(self.dtype)

    def __repr__(self) -> str:
        return f"{type(self.op).__name__}: {self.dtype}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    def axis(self, axis: int) -> int:
        """Checks an axis, and counts it from the front."""
        if not -self.rank <= axis < self.rank:
            raise InputError(f"axis {axis} is out of range for shape {show(self.shape)}")
        return axis % self.rank

    def with_inputs(self, inputs: Sequence[Value]) -> Value:
        if tuple(inputs) == self.inputs:
            return self
        value = Value(self.op, inputs, self.shape, self.dtype)
        value.origin, value.order, value.is_halved = self.origin, self.order, self.is_halved
        return value

    def laid_out(self, order: tuple[int, ...] | None, *, is_halved: bool = False) -> Value:
        """The same elements, held otherwise in memory. This value is left as it is, since plans may share it."""
        if (order, is_halved) == (self.order, self.is_halved):
            return self
        value = Value(self.op, self.inputs, self.shape, self.dtype)
        value.origin, value.order, value.is_halved = self.origin, order, is_halved
        return value

    def cast(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else Value(p.Cast(), [self], self.shape, _supported(dtype))

    def copy(self) -> Value:
        return Value(p.Copy(), [self], self.shape, self.dtype)

    def reshape(self, shape: Sequence[Size]) -> Value:
        if tuple(shape) == self.shape:
            return self
        if any(size < 0 for size in shape) or not equal(product(shape), self.size):
            raise InputError(f"cannot reshape {show(self.shape)} to {show(shape)}")
        return Value(p.Reshape(), self.inputs if isinstance(self.op, p.Reshape) else [self], shape, self.dtype)

    def reindex(self, shape: Sequence[Size], index: Sequence[Size], fill: Number | None = None) -> Value:
        """The view whose element `axes_of(shape)` is this value's element `index`."""
        if tuple(shape) == self.shape and tuple(index) == axes_of(shape):
            return self
        return Value(p.Reindex(tuple(index), fill), [self], shape, self.dtype)

    def permute(self, order: Sequence[int]) -> Value:
        if sorted(order) != list(range(self.rank)):
            raise InputError(f"{list(order)} is not an order of the axes of shape {show(self.shape)}")
        shape = [self.shape[axis] for axis in order]
        axes = axes_of(shape)
        return self.reindex(shape, [axes[order.index(axis)] for axis in range(self.rank)])

    def broadcast_to(self, shape: Sequence[Size]) -> Value:
        if tuple(shape) == self.shape:
            return self
        extra = len(shape) - self.rank
        pairs = list(zip(self.shape, shape[max(extra, 0) :], strict=False))
        if extra < 0 or not all(own == 1 or equal(own, wanted) or equal(own, 1) for own, wanted in pairs):
            raise InputError(f"cannot broadcast {show(self.shape)} to {show(shape)}")
        axes = zip(axes_of(shape)[extra:], pairs, strict=True)
        return self.reindex(shape, [i if own != 1 and equal(own, wanted) else 0 for i, (own, wanted) in axes])

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return apply("div", other, self)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return apply("less_equal", other, self)

    def __and__(self, other: Operand) -> Value:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return apply("or", self, other)

    def __invert__(self) -> Value:
        return apply("equal", self, False)


Operand: TypeAlias = Value | Expr | Number


def placeholder(name: str, shape: Sequence[Size], dtype: DType, *, is_state: bool = False) -> Value:
    return Value(p.Input(name, is_state), [], shape, _supported(dtype))


def constant(data: Any, dtype: DType | None = None, *, key: Hashable = None) -> Value:
    """A constant. A large array comes with a `key` that stands for it; any other is known by its contents."""
    array = np.asarray(data, None if dtype is None else computed_as(dtype))
    if dtype is None and isinstance(from_numpy(array.dtype), Narrow):
        dtype = from_numpy(array.dtype)
        array = array.astype(computed_as(dtype))
    if key is None:
        key = array.dtype.str, hashlib.sha256(array.tobytes()).digest()
    return Value(p.Constant(key, array), [], array.shape, _supported(array.dtype if dtype is None else dtype))


def from_sizes(sizes: Sequence[Size], shape: Sequence[int], dtype: DType = INT64) -> Value:
    if all(isinstance(size, int) for size in sizes):
        return constant(np.array(sizes, np.int64).reshape(shape).astype(computed_as(dtype)), dtype)
    return Value(p.Sizes(tuple(sizes)), [], shape, dtype)


def scalar(number: Expr | Number, dtype: DType) -> Value:
    return from_sizes([number], (), dtype) if isinstance(number, Expr) else constant(number, dtype)


def full(shape: Sequence[Size], number: Expr | Number, dtype: DType) -> Value:
    return scalar(number, dtype).broadcast_to(shape)


def iota(length: Size, dtype: DType = INT64) -> Value:
    return Value(p.Iota(), [], [length], dtype)


def broadcast_shape(*shapes: Sequence[Size]) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size != 1 and (result[axis] == 1 or not equal(size, result[axis])):
                if current(result[axis]) == 1 and equal(result[axis], 1):
                    result[axis] = size
                elif not equal(size, 1):
                    raise InputError(f"shapes {' and '.join(map(show, shapes))} do not broadcast")
    return tuple(result)


def apply(function: str, *operands: Operand) -> Value:
    dtype = common_type([each for each in operands if isinstance(each, Value)])
    if dtype.kind not in FUNCTIONS[function].kinds:
        raise ModelError(f"'{function}' is not defined for {dtype}")
    return _map(function, [_as_value(x, dtype) for x in operands], BOOL if FUNCTIONS[function].is_predicate else dtype)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    dtype = common_type([each for each in (chosen, otherwise) if isinstance(each, Value)])
    return _map("where", [condition.cast(BOOL), _as_value(chosen, dtype), _as_value(otherwise, dtype)], dtype)


def common_type(values: Sequence[Value]) -> DType:
    if any(each.dtype != values[0].dtype for each in values):
        raise ModelError(f"the inputs must have one type, but have {', '.join(str(each.dtype) for each in values)}")
    return values[0].dtype


def require_shape(value: Value, shape: Sequence[Size], role: str) -> None:
    if not same_shape(value.shape, shape):
        raise InputError(f"{role} has shape {show(value.shape)}, but {show(shape)} is needed")


def _map(function: str, values: Sequence[Value], dtype: DType) -> Value:
    shape = broadcast_shape(*(each.shape for each in values))
    return Value(p.Map(function), [each.broadcast_to(shape) for each in values], shape, dtype)


def _as_value(operand: Operand, dtype: DType) -> Value:
    return operand if isinstance(operand, Value) else scalar(operand, dtype)


def _supported(dtype: DType) -> DType:
    if not is_supported(dtype):
        raise ModelError(f"tensors of type {dtype} are not supported")
    return dtype
