"""A checkpoint's tensors: as a file holds them, or made from those only when they are loaded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from clinfer.frontends.checkpoints.formats import TYPES, BlockType, Stored, as_f32
from clinfer.frontends.checkpoints.quantizing import FLOATS, quantize
from clinfer.ir.dtypes import Array


@dataclass(frozen=True, eq=False)
class Deferred:
    """So that the host never holds more than a few tensors of its own making."""

    type: BlockType
    shape: tuple[int, ...]
    make: Callable[[], Array]  # its bytes

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) // self.type.format.length * self.type.size

    @property
    def data(self) -> Array:
        return self.make()

    def decoded(self) -> Array:
        return stored(self).decoded()


Tensor: TypeAlias = Stored | Deferred


def stored(tensor: Tensor) -> Stored:
    return tensor if isinstance(tensor, Stored) else Stored(tensor.type, tensor.data)


def quantized(tensor: Tensor, format: str) -> Tensor:
    return Deferred(TYPES[format], tensor.shape, lambda: quantize(stored(tensor), format).data)


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    first = tensors[0]
    return Deferred(first.type, (len(tensors), *first.shape), lambda: np.stack([each.data for each in tensors]))


def reshaped(tensor: Tensor, *outer: int) -> Tensor:
    """With the same rows."""
    return Deferred(tensor.type, (*outer, tensor.shape[-1]), lambda: tensor.data.reshape(*outer, -1))


def part(tensor: Tensor, axis: int, index: slice | Array) -> Tensor:
    """Some places along an axis. Where that would cut into blocks, they become float32."""
    places, length = np.arange(tensor.shape[axis])[index], tensor.type.format.length
    shape = (*tensor.shape[:axis], len(places), *tensor.shape[axis + 1 :])
    at = (*[slice(None)] * axis, index)
    if axis < len(shape) - 1:
        return Deferred(tensor.type, shape, lambda: tensor.data[at])
    if isinstance(index, slice) and not index.step and places[0] % length == len(places) % length == 0:
        first, end = (each // length * tensor.type.size for each in (places[0], places[-1] + 1))
        return Deferred(tensor.type, shape, lambda: tensor.data[..., first:end])
    return Deferred(TYPES["F32"], shape, lambda: as_f32(tensor.decoded()[at]).data)


def transposed(tensor: Tensor) -> Tensor:
    """Swaps the last two axes. Blocks run along rows, so a quantised tensor becomes float32."""
    *outer, rows, columns = tensor.shape
    if (floats := FLOATS.get(tensor.type.format.name)) is None or rows % tensor.type.format.length:
        return Deferred(TYPES["F32"], (*outer, columns, rows), lambda: as_f32(tensor.decoded().swapaxes(-1, -2)).data)

    def make() -> Array:
        return np.ascontiguousarray(tensor.data.view(floats).swapaxes(-1, -2)).view(np.uint8)

    return Deferred(tensor.type, (*outer, columns, rows), make)
