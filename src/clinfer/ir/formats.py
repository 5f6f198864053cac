"""How a block of weights is packed in a few floats and some 32-bit words, and what that means in NumPy.

A weight is `scale * code + offset`. The block's first float is the scale and its second, if it has one, the offset.
Each group of weights may have small integers of its own that multiply those.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clinfer.ir.dtypes import Array


@dataclass(frozen=True)
class Bits:
    """A bit field of each number in a block. `at(i)` is where the i-th starts; it never crosses its word."""

    width: int
    at: Callable[[Any], Any]  # only adds, multiplies and divides, so that it serves arrays and symbolic indices alike


@dataclass(frozen=True)
class Numbers:
    pieces: tuple[Bits, ...]  # lowest first
    zero: int = 0  # is subtracted
    is_signed: bool = False  # two's complement; such numbers are one piece, and fill their words
    table: tuple[int, ...] = ()  # the signed bytes that 4-bit numbers stand for
    levels: tuple[float, ...] = ()  # or the floats, which a kernel must read from memory
    is_float: bool = False  # they are the upper bits of a float32
    is_e4m3: bool = False  # they are 8-bit floats; one that is not signed takes its NaN for 0
    is_odd: bool = False  # n stands for 2n + 1

    @property
    def width(self) -> int:
        return sum(piece.width for piece in self.pieces)

    @property
    def are_unsigned_integers(self) -> bool:
        return not (self.is_signed or self.table or self.levels or self.is_float or self.is_e4m3 or self.is_odd)

    def bits(self, words: Array, count: int) -> Array:
        """The first `count` of each block, as they are stored."""
        joined, below = np.zeros((*words.shape[:-1], count), np.uint32), 0
        for piece in self.pieces:
            at = piece.at(np.arange(count)).astype(np.uint32)
            joined |= (words[..., at // 32] >> at % 32 & np.uint32(2**piece.width - 1)) << below
            below += piece.width
        return joined

    def values(self, words: Array, count: int) -> Array:
        bits = self.bits(words, count)
        if self.is_float:
            return (bits << 32 - self.width).view(np.float32)
        if self.table or self.levels:
            return np.array(self.table or self.levels, np.float32)[bits]
        if self.is_e4m3:
            exponent, fraction = (bits >> 3 & 15).astype(np.int32), (bits & 7).astype(np.float32)
            size = np.ldexp(np.where(exponent > 0, fraction + 8, 2 * fraction), exponent - 10)
            return np.where(bits > 127, -size, size) if self.is_signed else np.where(bits == 127, 0, size)
        if self.is_odd:
            return np.asarray(2 * bits + 1, np.float32)
        sign = self.is_signed << self.width - 1
        return np.asarray((bits ^ sign).astype(np.float32) - (sign + self.zero))


@dataclass(frozen=True)
class Grid:
    """Codes that come `width` at a time from the rows of a table of signed bytes."""

    table: Callable[[], Array]
    width: int
    rows: Numbers
    signs: Numbers | None = None  # a bit a weight, eight to a number; of only seven, the last makes their count even
    shifts: Numbers | None = None  # a bit a row, which takes 1 from its codes where it is set, and else adds 1

    def values(self, words: Array, count: int) -> Array:
        codes = self.table()[self.rows.bits(words, count // self.width)].astype(np.float32)
        if self.shifts:
            codes += 1 - 2 * self.shifts.values(words, count // self.width)[..., None]
        codes = codes.reshape(*words.shape[:-1], count)
        if not self.signs:
            return codes
        bits = np.unpackbits(self.signs.bits(words, count // 8).astype(np.uint8)[..., None], -1, bitorder="little")
        if self.signs.width == 7:
            bits[..., 7] = bits.sum(-1) % 2
        return np.where(bits.reshape(codes.shape), -codes, codes)


@dataclass(frozen=True)
class Trits:
    """Codes of -1, 0 or 1: the digits of bytes that are fractions in base 3."""

    bytes: Numbers  # that of each code
    digit: Callable[[Any], Any]  # which of its digits, from 0 to 4; see `Bits.at`

    def values(self, words: Array, count: int) -> Array:
        shifted = self.bytes.bits(words, count) * 3 ** self.digit(np.arange(count)) & 255
        return np.asarray((shifted * 3 >> 8) - 1, np.float32)


@dataclass(frozen=True)
class Format:
    name: str
    length: int = field(repr=False)  # weights in a block
    codes: Numbers | Grid | Trits | None = field(repr=False, compare=False)  # None: they are all 1
    group: int = field(default=0, repr=False)  # weights that share a scale, if fewer than the block's
    scales: Numbers | None = field(default=None, repr=False, compare=False)
    minima: Numbers | None = field(default=None, repr=False, compare=False)  # negated, they multiply the offset
    run: int = field(default=32, repr=False)  # neighbours that a kernel decodes together, since they share words
    unit: float = field(default=1, repr=False)  # multiplies every scale
    has_exponent: bool = field(default=False, repr=False)  # the block's float n stands for the scale 2 ** (n - 128)

    @property
    def group_length(self) -> int:
        return self.group or self.length

    def decode(self, floats: Array, words: Array) -> Array:
        codes, scales, offsets = self.unpack(floats, words)
        weights = codes * scales if offsets is None else codes * scales + offsets
        return np.reshape(weights, (*words.shape[:-2], words.shape[-2] * self.length))

    def group_scales(self, floats: Array, words: Array) -> Array:
        """float32 [..., blocks, groups]."""
        scales = floats[..., :1].astype(np.float32) if floats.shape[-1] else np.ones((*words.shape[:-1], 1), np.float32)
        scales = np.ldexp(np.float32(1), scales.astype(np.int32) - 128) if self.has_exponent else scales
        factors = self.scales.values(words, self.length // self.group_length) if self.scales else 1
        return np.asarray(scales * self.unit * factors, np.float32)

    def unpack(self, floats: Array, words: Array) -> tuple[Array, Array, Array | None]:
        """From [..., blocks, *]: float32 codes [..., groups, group length], and scales and offsets [..., groups, 1]."""
        outer, groups = floats.shape[:-1], self.length // self.group_length
        wide = floats.astype(np.float32)
        codes = self.codes.values(words, self.length) if self.codes else np.ones((*outer, self.length), np.float32)
        scales = self.group_scales(floats, words)
        offsets = wide[..., 1:] * -self.minima.values(words, groups) if self.minima else wide[..., 1:]
        shape = (*outer[:-1], outer[-1] * groups)
        return (
            codes.reshape(*shape, self.group_length),
            scales.reshape(*shape, 1),
            offsets.reshape(*shape, 1) if floats.shape[-1] > 1 else None,
        )
