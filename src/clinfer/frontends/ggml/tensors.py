"""What clinfer keeps of a ggml tensor. Axes run outermost first, as in NumPy: the reverse of `ne` and `nb`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from clinfer.ir.dtypes import Array

RANK = 4


class ElementType(NamedTuple):
    name: str
    block_length: int  # in elements
    block_size: int  # in bytes


@dataclass(eq=False)
class Tensor:
    name: str
    op: str  # for UNARY and GLU, the name of the family's member
    type: ElementType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes; the last leads from block to block
    params: bytes = field(repr=False)
    is_input: bool
    is_output: bool
    sources: tuple[Tensor | None, ...] = field(repr=False)
    view_of: Tensor | None = field(repr=False)
    offset: int  # in bytes, from the start of the root
    data: Array | None = field(repr=False)  # the bytes of a leaf

    def __str__(self) -> str:
        return f"{'leaf' if self.op == 'NONE' else self.op} {self.name!r}"

    @property
    def root(self) -> Tensor:
        """The tensor whose memory it lies in."""
        return self.view_of or self


def without_leading_ones(shape: tuple[int, ...], least_rank: int = 1) -> tuple[int, ...]:
    while len(shape) > least_rank and shape[0] == 1:
        shape = shape[1:]
    return shape
