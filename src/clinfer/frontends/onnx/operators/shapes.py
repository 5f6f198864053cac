"""Operators that read shapes, change them, or make a tensor from one."""

import math
from typing import Any

from clinfer.errors import InputError
from clinfer.frontends.onnx.registry import Ints, Known, Sizes, operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, Array, DType
from clinfer.ir.expr import Size, product
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, broadcast_shape, constant, from_sizes, full, iota


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    sizes = x.shape[start:end]
    return from_sizes(sizes, [len(sizes)])


@operator("Size")
def size_of(x: Value) -> Value:
    return from_sizes([x.size], [])


@operator("Reshape")
def reshape(x: Value, shape: Sizes, *, allowzero: int = 0) -> Value:
    if not allowzero:
        shape = [x.shape[axis] if equal(size, 0) else size for axis, size in enumerate(shape)]
    free = [axis for axis, size in enumerate(shape) if equal(size, -1)]
    if len(free) == 1:
        known = product(size for axis, size in enumerate(shape) if axis not in free)
        if known <= 0 or not equal(x.size % known, 0):
            raise InputError(f"cannot reshape {show(x.shape)} to {show(shape)}")
        shape = [x.size // known if axis in free else size for axis, size in enumerate(shape)]
    return x.reshape(shape)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    dropped = [x.axis(axis) for axis in axes] if axes else [n for n, size in enumerate(x.shape) if equal(size, 1)]
    if not all(equal(x.shape[axis], 1) for axis in dropped):
        raise InputError(f"axes {dropped} must have size 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    rank, sizes = x.rank + len(axes), iter(x.shape)
    added = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(added) < len(axes):
        raise InputError(f"the axes {axes} repeat, or are out of range")
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


@operator("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    return x.permute(list(reversed(range(x.rank))) if perm is None else perm)


@operator("Expand")
def expand(x: Value, shape: Sizes) -> Value:
    return x.broadcast_to(broadcast_shape(x.shape, _checked(shape)))


@operator("Tile", since=6)
def tile(x: Value, repeats: Sizes) -> Value:
    shape = [size for pair in zip(_checked(repeats), x.shape, strict=True) for size in pair]
    return x.reindex(shape, axes_of(shape)[1::2]).reshape([n * size for n, size in zip(repeats, x.shape, strict=True)])


@operator("Concat", since=4)
def concat(*parts: Value, axis: int) -> Value:
    return build.concat(parts, axis)


@operator("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Array | None = None) -> Value:
    return (
        full(_checked(shape), 0, FLOAT32)
        if value is None
        else constant(value.reshape(())).broadcast_to(_checked(shape))
    )


@operator("Range")
def arange(start: Sizes, limit: Sizes, delta: Known, *, stash_type: int = 1, input_type: DType) -> Value:
    (first,), (stop,), step = start, limit, delta.item()
    if step == 0:
        raise InputError("the step is 0")
    numbers: list[Any] = [first, stop, step]
    if all(not isinstance(each, float) or each.is_integer() for each in numbers):  # so that a size stays symbolic
        low, high, whole_step = (int(each) if isinstance(each, float) else each for each in numbers)
        count = -((low - high) // whole_step)
    else:
        low, high = (each if isinstance(each, float) else int(each) for each in numbers[:2])
        count = math.ceil((high - low) / step)
    steps: Value = iota(max(count, 0), input_type) * step
    return steps + first


def _checked(shape: Sizes) -> list[Size]:
    if any(size < 0 for size in shape):
        raise InputError(f"{show(shape)} holds a negative size")
    return shape
