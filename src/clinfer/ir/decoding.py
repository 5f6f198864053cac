"""Packed weights spelled out as arithmetic on their words, for kernels to compute wherever they read one."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT32, UINT32
from clinfer.ir.expr import Size
from clinfer.ir.formats import Bits, Format, Grid, Numbers, Trits
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Operand, Value, apply, constant, full, iota, where

_POWER = 0x4B000000  # 2**23 as the bits of a float32
# Two, so that a kernel reads them from memory. A compiler that knew them would turn each mask into two instructions.
_EXPONENT_BITS = constant([0x7F800000] * 2, UINT32)


class Decoded(NamedTuple):
    """Each has the shape of the weights, which are `codes * scales + offsets`."""

    codes: Value
    scales: Value | None
    offsets: Value | None

    def weights(self) -> Value:
        scaled = self.codes * self.scales if self.scales else self.codes
        return scaled + self.offsets if self.offsets else scaled


def heights_of(format: Format) -> tuple[Size, ...]:
    """The lowest bit of each code of a run, for a format whose codes can be converted where they lie in their words.

    Codes with a zero cannot. As an offset it would cancel against them, and turn an infinite result into NaN.
    """
    codes = format.codes
    if not isinstance(codes, Numbers) or not codes.are_unsigned_integers or codes.zero:
        return ()
    return tuple(_height(codes, i) for i in range(format.run))


def _height(codes: Numbers, i: Size) -> Size:
    """Pieces meet at the foot of a byte, and a code that would reach the word's sign bit is moved down."""
    at: Size = codes.pieces[0].at(i) % 32
    return at // 8 * 8 if len(codes.pieces) > 1 else at % (32 - codes.width)


def decode(weights: Value, *, in_place: bool = False) -> Decoded:
    """`in_place` leaves each code too large by 2 to the power of its height.

    A code then costs a CPU one mask and one conversion, and x can make up for the heights once for all columns.
    """
    assert isinstance(weights.op, p.Dequantize)
    format, (floats, words), shape = weights.op.format, weights.inputs, weights.shape
    *outer, k = axes_of(shape)
    block, place = (*outer, k // format.length), k % format.length
    fields = [floats.reindex(shape, [*block, n]).cast(FLOAT32) for n in range(int(floats.shape[-1]))]
    if format.codes is None:
        return Decoded(fields[0], None, None)

    block_of = _Block(lambda word: words.reindex(shape, [*block, word]), shape)
    scales, offsets = [*fields, None, None][:2]
    if scales and format.has_exponent:
        scales = where(scales > 0, _as_float(apply("shift_left", scales.cast(UINT32), 23)) * 0.5, 2.0**-128)
    if scales and format.unit != 1:
        scales *= format.unit
    if format.scales:
        factors = block_of.number(format.scales, place // format.group_length)
        scales = scales * factors if scales else factors * format.unit
    if offsets and format.minima:
        offsets = -offsets * block_of.number(format.minima, place // format.group)
    if not in_place:
        return Decoded(block_of.code(format.codes, place), scales, offsets)
    assert isinstance(format.codes, Numbers)
    return Decoded(block_of.raised(format.codes, place, _height(format.codes, k % format.run)), scales, offsets)


class _Block:
    """The numbers in the block that holds each weight."""

    def __init__(self, word: Callable[[Size], Value], shape: Sequence[Size]) -> None:
        self._word, self._shape = word, shape

    def code(self, kind: Numbers | Grid | Trits, i: Size) -> Value:
        if isinstance(kind, Trits):
            power = constant(3 ** np.arange(5), UINT32).reindex(self._shape, [kind.digit(i)])
            return _as_float(apply("shift_right", (self._bits(kind.bytes, i) * power & 255) * 3, 8) | _POWER) - (
                2**23 + 1
            )
        return self._from_grid(kind, i) if isinstance(kind, Grid) else self.number(kind, i)

    def number(self, kind: Numbers, i: Size) -> Value:
        if kind.is_float:
            return _as_float(self._moved(kind.pieces[0], i, 32 - kind.width) & 2**32 - 2 ** (32 - kind.width))
        if kind.table:
            return _from_byte(_look_up(kind.table, self._bits(kind, i)))
        if kind.levels:
            levels = constant(kind.levels, FLOAT32).broadcast_to([*self._shape[:-1], len(kind.levels)])
            return build.gather(levels, self._bits(kind, i), -1, clamps=True)
        if kind.is_e4m3:
            return _from_e4m3(self._bits(kind, i), kind.is_signed)
        return self._integer(kind, i) * 2 + 1 if kind.is_odd else self._integer(kind, i)

    def raised(self, kind: Numbers, i: Size, height: Size) -> Value:
        """Pieces are joined in all four bytes, so that neighbours which lie a byte apart share that work."""
        joined, below = list[Value](), 0
        for piece in kind.pieces:
            mask = (2**piece.width - 1 << below) * 0x01010101
            joined.append(self._moved(piece, i, height + below) & self._rotated(mask, height))
            below += piece.width
        bits = reduce(Value.__or__, joined[1:], joined[0]) & self._rotated(2**kind.width - 1, height)
        return bits.cast(INT32).cast(FLOAT32)

    def _integer(self, kind: Numbers, i: Size) -> Value:
        """An integer in the low bits of a power of two is added to it; GPUs convert at an eighth of that speed.

        A field stays as high in its half of a word as it lies, under a power to match. So all but one mask and one
        subtraction is shared with the word's other fields.
        """
        first, *others = kind.pieces
        height, below, sign = first.at(i) % 16, first.width, kind.is_signed << kind.width - 1
        power = _POWER - iota(16, UINT32).reindex(self._shape, [height]) * 2**23
        primed = apply("xor", self._moved(first, i, height), sign * (2**16 - 1) // (2**kind.width - 1))
        primed = primed | _EXPONENT_BITS.reindex(self._shape, [0])
        bits = primed & (self._rotated(2**first.width - 1, height) | power)
        for piece in others:
            bits = bits | self._moved(piece, i, height + below) & self._rotated(2**piece.width - 1 << below, height)
            below += piece.width
        return _as_float(bits) - (_as_float(power) + (sign + kind.zero))

    def _from_grid(self, grid: Grid, i: Size) -> Value:
        """Four codes share a word of the table, which the compiler then loads once."""
        table, row = constant(grid.table().view("<u4").ravel()), i // grid.width
        within = iota(2, UINT32).reindex(self._shape, [i % grid.width // 4])
        words = table.broadcast_to([*self._shape[:-1], table.size])
        word = build.gather(words, self._bits(grid.rows, row) * (grid.width // 4) + within, -1, clamps=True)
        code = _from_byte(self._rotated(word, -8 * (i % 4)) & 255)
        if grid.shifts:
            code += 1 - 2 * self._integer(grid.shifts, row)
        if not grid.signs:
            return code
        signs = self._bits(grid.signs, i // 8)
        if grid.signs.width == 7:
            parity = signs
            for places in 1, 2, 4:
                parity = apply("xor", parity, apply("shift_left", parity, places))
            signs = signs | parity & 128
        bits = Value(p.Bitcast(), [code], code.shape, UINT32)
        return _as_float(apply("xor", bits, self._rotated(signs, 31 - i % 8) & 2**31))

    def _bits(self, kind: Numbers, i: Size) -> Value:
        joined, below = list[Value](), 0
        for piece in kind.pieces:
            joined.append(self._moved(piece, i, below) & 2**piece.width - 1 << below)
            below += piece.width
        return reduce(Value.__or__, joined[1:], joined[0])

    def _moved(self, piece: Bits, i: Size, to: Size) -> Value:
        return self._rotated(self._word(piece.at(i) // 32), to - piece.at(i))

    def _rotated(self, bits: Operand, places: Size) -> Value:
        return apply("rotate", bits, iota(32, UINT32).reindex(self._shape, [places % 32]))


def _from_byte(signed: Value) -> Value:
    return _as_float(apply("xor", signed, _POWER | 128)) - (2**23 + 128)


def _from_e4m3(bits: Value, is_signed: bool) -> Value:
    """A subnormal is made from a normal number, since a device may flush float32's own to zero."""
    normal = _as_float(apply("shift_left", bits & 127, 20) + (120 << 23))
    size = where((bits & 120) > 0, normal, normal * 2 - 2.0**-6)
    return where(bits > 127, -size, size) if is_signed else where(apply("equal", bits, 127), 0, size)


def _look_up(table: Sequence[int], bits: Value) -> Value:
    """The table is four words, so that it needs no memory."""
    words = [full(bits.shape, int(word), UINT32) for word in np.array(table, np.int8).view("<u4")]
    is_odd = (bits & 4) > 0
    word = where(bits > 7, where(is_odd, words[3], words[2]), where(is_odd, words[1], words[0]))
    return apply("shift_right", word, apply("shift_left", bits & 3, 3)) & 255


def _as_float(bits: Value) -> Value:
    return Value(p.Bitcast(), [bits], bits.shape, FLOAT32)
