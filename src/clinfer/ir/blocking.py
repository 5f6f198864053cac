"""Blocked layouts, named by tags.

A tag lists a plain array's axes, a to f and on, from outer to inner. A capital marks an axis that is cut into blocks,
and the suffixes are those blocks from outer to inner: "aBcd16b" is [A, ceil(B / 16), C, D, 16].
"""

import math
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass

from clinfer.errors import InputError
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, require_shape
from clinfer.ir.views import pad

# The customary letters for activations, filters and recurrent layers, each in the order of a plain array's axes.
_ALPHABETS = (
    *(outer + spatial for outer in ("nc", "oi", "goi") for spatial in ("", "w", "hw", "dhw")),
    *("ldigo", "ldgo", "ldio", "ldnc", "tnc"),
)


@dataclass(frozen=True)
class Layout:
    outer: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...]  # axis and size

    @staticmethod
    def parse(tag: str, rank: int, argument: str = "tag") -> "Layout":
        def refuse(reason: str) -> InputError:
            return InputError(f"{argument} {tag!r} {reason}")

        match = re.fullmatch(r"([A-Za-z]+)((?:[1-9][0-9]{0,8}[a-z])*)", tag) if isinstance(tag, str) else None
        if not match:
            raise refuse("must be letters and then block sizes, such as 'aBcd16b'")
        letters, blocks = match[1], re.findall(r"([0-9]+)([a-z])", match[2])
        alphabets = (string.ascii_lowercase[: len(letters)], *_ALPHABETS)
        alphabet = next((each for each in alphabets if sorted(each) == sorted(letters.lower())), None)
        if alphabet is None:
            raise refuse(f"must name each axis once, with the letters {alphabets[0]!r} or an alias such as 'nchw'")
        if len(alphabet) != rank:
            raise refuse(f"names {len(alphabet)} axes, but the array has {rank}")
        if {letter for _, letter in blocks} != {letter.lower() for letter in letters if letter.isupper()}:
            raise refuse("must have a block size for each capital, and a capital for each block size")
        if len(letters) + len(blocks) > 32:
            raise refuse("has more than 32 axes")
        return Layout(
            tuple(map(alphabet.index, letters.lower())), tuple((alphabet.index(a), int(n)) for n, a in blocks)
        )

    def block(self, x: Value) -> Value:
        """The physical array, with zeros where a last block is not full."""
        split = self._split(x.shape)
        after = [cuts[0] * math.prod(cuts[1:]) - size for cuts, size in zip(split, x.shape, strict=True)]
        return pad(x, [0] * x.rank, after).reshape([size for cuts in split for size in cuts]).permute(self._order())

    def unblock(self, y: Value, shape: Sequence[Size], role: str = "the array") -> Value:
        """The plain array of `shape`, from the physical one."""
        split, order = self._split(shape), self._order()
        sizes = [size for cuts in split for size in cuts]
        require_shape(y, [sizes[place] for place in order], role)
        whole = y.permute([order.index(place) for place in range(y.rank)])
        return whole.reshape([cuts[0] * math.prod(cuts[1:]) for cuts in split]).reindex(shape, axes_of(shape))

    def _split(self, shape: Sequence[Size]) -> list[tuple[Size, *tuple[int, ...]]]:
        """Each axis as its number of blocks, and then its blocks' sizes."""
        inner = [[size for blocked, size in self.blocks if blocked == axis] for axis in range(len(shape))]
        return [(ceil_div(size, math.prod(sizes)), *sizes) for size, sizes in zip(shape, inner, strict=True)]

    def _order(self) -> list[int]:
        """For each physical axis, its place among the split ones."""
        axes = [*self.outer, *(axis for axis, _ in self.blocks)]
        by_axis = sorted(range(len(axes)), key=axes.__getitem__)
        return [by_axis.index(place) for place in range(len(axes))]


def stored_blocked(x: Value, tag: str, shape: Sequence[Size] | None = None) -> Value:
    """The same value, as a view of a copy in a blocked layout. A larger `shape` takes in the padding too."""
    layout = Layout.parse(tag, x.rank)
    return layout.unblock(layout.block(x).copy(), x.shape if shape is None else shape)
