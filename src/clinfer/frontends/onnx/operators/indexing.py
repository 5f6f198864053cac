"""Slicing, padding, gathering and top-k."""

from itertools import accumulate

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.registry import Ints, Known, Sizes, operator
from clinfer.ir import build, views
from clinfer.ir import primitives as p
from clinfer.ir.expr import Size, ceil_div, total
from clinfer.ir.sizes import equal, show
from clinfer.ir.value import Value, apply, iota, where
from clinfer.nn import indexing as nn
from clinfer.nn import sorting


@operator("Slice")
def slice_axes(x: Value, starts: Sizes, ends: Sizes, axes: Ints | None = None, steps: Ints | None = None) -> Value:
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        if step == 0:
            raise InputError("a step is 0")
        size = x.shape[x.axis(axis)]
        start, end = (at + size if at < 0 else at for at in (start, end))
        if step > 0:
            start, end = _clamp(start, 0, size), _clamp(end, 0, size)
            length = ceil_div(end - start, step)
        else:
            start, end = _clamp(start, 0, size - 1), _clamp(end, -1, size - 1)
            length = ceil_div(start - end, -step)
        if abs(step) > 2 and abs(step) >= size:  # it is never taken, and might overflow an index
            step = 1
        x = views.narrow(x, x.axis(axis), start, max(length, 0), step)
    return x


def _clamp(at: Size, low: Size, high: Size) -> Size:
    return min(max(at, low), high)


@operator("Split", since=2)
def split(x: Value, split: Sizes | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Value]:
    axis, count = x.axis(axis), num_outputs or outputs
    if count != outputs:
        raise ModelError(f"num_outputs is {count}, but it has {outputs} outputs")
    part = ceil_div(x.shape[axis], count)
    sizes = split or [part] * (count - 1) + [x.shape[axis] - part * (count - 1)]
    if any(size < 0 for size in sizes) or not equal(total(sizes), x.shape[axis]):
        raise InputError(f"parts of {show(sizes)} do not make up axis {axis}")
    return [views.narrow(x, axis, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@operator("Pad", since=2)
def pad(
    x: Value, pads: Sizes, value: Known | float | None = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Value:
    padded = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    fill = value if isinstance(value, float) else 0 if value is None or not value.size else value.item()
    for axis, before, after in zip(padded, pads[: len(padded)], pads[len(padded) :], strict=True):
        if mode == "constant":
            x = views.pad_axis(x, axis, before, after, fill)
        else:
            x = views.pad_axis(x, axis, min(before, 0), min(after, 0))
            x = _pad_from_input(x, axis, max(before, 0), max(after, 0), mode)
    return x


def _pad_from_input(x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    if before == 0 and after == 0:
        return x
    size = x.shape[axis]
    at = iota(before + size + after)
    if mode == "edge" or (mode == "reflect" and equal(size, 1)):
        return nn.take(x, apply("min", apply("max", at - before, 0), size - 1), axis, clamps=True)
    if mode not in ("reflect", "wrap"):
        raise ModelError(f"the mode {mode!r} is not known")
    period = size if mode == "wrap" else 2 * size - 2
    at = at + -before % max(period, 1)
    at = at - at / period * period
    return nn.take(x, where(at < size, at, period - at), axis, clamps=True)  # which needs no check


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    if isinstance(indices.op, p.Constant) and indices.size == 1 and indices.dtype.kind == "i":
        position, size = indices.op.array.item(), x.shape[axis]
        if not -size <= position < size:
            raise InputError(f"index {position} is out of range for axis {axis}")
        picked = views.narrow(x, axis, position + size if position < 0 else position, 1)
        return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return nn.take(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return build.gather(x, indices, axis)


@operator("TopK")
def top_k(x: Value, k: Sizes | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    (count,) = [k] if isinstance(k, int) else k
    return sorting.top_k(x, count, axis, largest=bool(largest))
