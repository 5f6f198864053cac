"""Index arithmetic: from one shape's indices to another's, and to offsets in memory."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import TypeAlias

from clinfer.ir.expr import Size, product, substitute, total, variable

Index: TypeAlias = tuple[Size, ...]


def axes_of(shape: Sequence[Size]) -> Index:
    """The index that runs over a whole shape: the variables i0, i1, ..."""
    return tuple(variable(f"i{axis}", extent) for axis, extent in enumerate(shape))


def compose(index: Sequence[Size], at: Sequence[Size]) -> Index:
    """An index written in `axes_of` some shape, taken at one position of that shape."""
    positions = {f"i{axis}": position for axis, position in enumerate(at)}
    return tuple(substitute(each, positions) for each in index)


def flatten(index: Sequence[Size], shape: Sequence[Size], order: Sequence[int] | None = None) -> Size:
    """The offset of an element, when the axes lie in memory in `order`."""
    step: Size = 1
    parts = []
    for axis in reversed(range(len(shape)) if order is None else order):
        parts.append(index[axis] * step)
        step = step * shape[axis]
    return total(parts)


def unflatten(offset: Size, shape: Sequence[Size]) -> Index:
    if 0 in shape:
        return (0,) * len(shape)
    index: list[Size] = []
    outer: Size = 0
    for axis, extent in enumerate(shape):
        through = outer if extent == 1 else offset // product(shape[axis + 1 :])
        index.append(through - extent * outer)
        outer = through
    return tuple(index)


def reshape_index(index: Sequence[Size], shape: Sequence[Size], other: Sequence[Size]) -> Index:
    """Where the element `index` of `shape` lies after reshaping to `other`."""
    # Runs of axes with the same product map to each other alone, which keeps the divisions few.
    ends = {size: count for count, size in enumerate(accumulate(other, mul), 1)}
    cuts = [(0, 0)]
    for count, size in enumerate(accumulate(shape[:-1], mul), 1):
        if cuts[-1][1] < ends.get(size, 0) < len(other):
            cuts.append((count, ends[size]))
    result: Index = ()
    for (start, other_start), (stop, other_stop) in pairwise([*cuts, (len(shape), len(other))]):
        result += unflatten(flatten(index[start:stop], shape[start:stop]), other[other_start:other_stop])
    return result
