"""Where a view's elements lie in its root, and reading and writing them there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.ggml.tensors import ElementType, Tensor
from clinfer.ir import build
from clinfer.ir.expr import total
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, full, iota


@dataclass(frozen=True)
class Region:
    """Element `i` is element `offset + sum(i * steps)` of a flat root of `root_size` elements."""

    shape: tuple[int, ...]
    steps: tuple[int, ...]
    offset: int
    root_size: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_row_major(self) -> bool:
        return not self.size or ([step for _, step in self._runs()] in ([], [1]) and self._order == sorted(self._order))

    def read(self, root: Value) -> Value:
        if not self.size:
            return full(self.shape, 0, root.dtype)
        if sliced := self._as_slice(root):
            return _reordered(sliced, [self.shape[axis] for axis in self._order], self._order).reshape(self.shape)
        terms = [i * step for i, step in zip(axes_of(self.shape), self.steps, strict=True)]
        return root.reshape([self.root_size]).reindex(self.shape, [total([self.offset, *terms])])

    def write(self, root: Value, new: Value) -> Value:
        """The root's elements in any shape, with these replaced."""
        if not self.size:
            return root
        numbers = iota(self.root_size)
        is_slice = self._as_slice(numbers) is not None
        if is_slice and self.size == self.root_size:
            axes = sorted(self._order)
            return _reordered(new, [self.shape[axis] for axis in axes], [self._order.index(axis) for axis in axes])
        if not is_slice and self._overlaps_itself():
            raise ModelError("it writes through a view whose elements overlap, which has no one result")
        positions = self.read(numbers).reshape([self.size])
        return build.scatter(root.reshape([self.root_size]), positions, new.reshape([self.size]), 0)

    @property
    def _order(self) -> list[int]:
        """The axes longer than 1, as they lie in memory."""
        return sorted((axis for axis, extent in enumerate(self.shape) if extent > 1), key=lambda n: -self.steps[n])

    def _runs(self) -> list[tuple[int, int]]:
        """The extent and step of each axis in memory order, with those joined that continue one another."""
        runs: list[tuple[int, int]] = []
        for axis in self._order:
            extent, step = self.shape[axis], self.steps[axis]
            runs.append((runs.pop()[0] * extent if runs and runs[-1][1] == extent * step else extent, step))
        return runs

    def _as_slice(self, root: Value) -> Value | None:
        """Its elements in memory order, if some reshape of the root has them as a slice."""
        runs = self._runs()
        if any(step < 1 for _, step in runs):
            return None
        if not runs or runs[-1][1] > 1:
            runs.append((1, 1))
        shape = [extent for extent, _ in runs]
        grid, index, span = [], [], self.root_size
        for i, (extent, step) in zip(axes_of(shape), runs, strict=True):
            # Each axis gets the coarsest cells that its step allows, which leaves the most room for those inside.
            cell = math.gcd(step, span)
            first = self.offset % span // cell
            if first + (extent - 1) * step // cell >= span // cell:
                return None
            grid.append(span // cell)
            index.append(first + i * (step // cell))
            span = cell
        return root if self.size == self.root_size else root.reshape(grid).reindex(shape, index)

    def _overlaps_itself(self) -> bool:
        offsets = sum(i * step for i, step in zip(np.indices(self.shape, sparse=True), self.steps, strict=True))
        return np.unique(offsets).size < self.size


def _reordered(x: Value, extents: Sequence[int], places: Sequence[int]) -> Value:
    """Its elements as `extents`, with those axes sorted by `places`."""
    return x if list(places) == sorted(places) else x.reshape(extents).permute(np.argsort(places).tolist())


def region_of(tensor: Tensor) -> Region:
    root = tensor.root
    if tensor.type != root.type:
        raise ModelError(f"it views the {root.type.name} tensor {root.name!r} as {tensor.type.name}")
    region = region_within(math.prod(root.shape), tensor.type, tensor.shape, tensor.strides, tensor.offset)
    if tensor is root and not region.is_row_major:
        raise ModelError(f"it is no view, yet its strides nb = {list(tensor.strides[::-1])} are not contiguous")
    return region


def region_within(
    root_size: int, kind: ElementType, shape: tuple[int, ...], strides: Sequence[int], offset: int
) -> Region:
    """From ggml's terms, in which strides and offsets count bytes, and the last axis steps from block to block."""
    length, size = kind.block_length, kind.block_size
    described = f"the view (ne = {list(shape[::-1])}, nb = {list(strides[::-1])}, offset {offset})"
    if 0 in shape:
        return Region(shape, (0,) * len(shape), 0, root_size)
    counts = (*shape[:-1], shape[-1] // length)
    used = [stride if count > 1 else 0 for stride, count in zip(strides, counts, strict=True)]
    if shape[-1] % length or any(each % size for each in (offset, *used)) or (length > 1 and used[-1] not in (0, size)):
        unit = f"block, which is {length} elements in" if length > 1 else "element, which is"
        raise ModelError(f"{described} cuts a {kind.name} {unit} {size} bytes")
    reaches = [(count - 1) * stride for count, stride in zip(counts, used, strict=True)]
    first, stop = offset + sum(min(each, 0) for each in reaches), offset + sum(max(each, 0) for each in reaches) + size
    if first < 0 or stop > root_size // length * size:
        raise ModelError(
            f"{described} reaches outside its tensor: bytes {first} to {stop} of {root_size // length * size}"
        )
    steps = [stride // size * length for stride in used]
    return Region(shape, (*steps[:-1], 1 if length > 1 else steps[-1]), offset // size * length, root_size)
