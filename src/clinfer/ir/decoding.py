"""Packed weights spelled out as arithmetic on their words, for kernels to compute wherever they read one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size
from clinfer.ir.formats import Bits, Numbers
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Operand, Value, apply, constant, full, iota, where

_UINT32 = np.dtype(np.uint32)
_POWER = 0x4B000000  # 2**23 as the bits of a float32
# Two, so that a kernel reads them from memory. A compiler that knew them would turn each mask into two instructions.
_EXPONENT_BITS = constant([0x7F800000] * 2, _UINT32)


class Decoded(NamedTuple):
    """Each has the shape of the weights, which are `codes * scales + offsets`."""

    codes: Value
    scales: Value | None
    offsets: Value | None

    def weights(self) -> Value:
        scaled = self.codes * self.scales if self.scales else self.codes
        return scaled + self.offsets if self.offsets else scaled


def decode(weights: Value) -> Decoded:
    assert isinstance(weights.op, p.Dequantize)
    format, (floats, words), shape = weights.op.format, weights.inputs, weights.shape
    *outer, k = axes_of(shape)
    block, place = (*outer, k // format.length), k % format.length
    fields = [floats.reindex(shape, [*block, n]).cast(FLOAT32) for n in range(int(floats.shape[-1]))]
    if format.codes is None:
        return Decoded(fields[0], None, None)

    def numbers(kind: Numbers, i: Size) -> Value:
        return _number(kind, lambda word: words.reindex(shape, [*block, word]), shape, i)

    scales, offsets = [*fields, None, None][:2]
    if scales and format.scales:
        scales = scales * numbers(format.scales, place // format.group)
    if offsets and format.minima:
        offsets = -offsets * numbers(format.minima, place // format.group)
    return Decoded(numbers(format.codes, place), scales, offsets)


def _number(kind: Numbers, read: Callable[[Size], Value], shape: Sequence[Size], i: Size) -> Value:
    """An integer in the low bits of a power of two is added to it; GPUs convert integers at an eighth of that speed.

    A field stays as high in its half of a word as it lies, under a power to match. So all but one mask and one
    subtraction is shared with the word's other fields.
    """

    def rotated(bits: Operand, places: Size) -> Value:
        return apply("rotate", bits, iota(32, _UINT32).reindex(shape, [places % 32]))

    def moved(piece: Bits, to: Size) -> Value:
        return rotated(read(piece.at(i) // 32), to - piece.at(i))

    first, *others = kind.pieces
    if kind.is_float:
        return _as_float(moved(first, 32 - kind.width) & 2**32 - 2 ** (32 - kind.width))
    if kind.table:
        return _as_float(apply("xor", _look_up(kind.table, moved(first, 0) & 15), _POWER | 128)) - (2**23 + 128)
    height, below, sign = first.at(i) % 16, first.width, kind.is_signed << kind.width - 1
    power = _POWER - iota(16, _UINT32).reindex(shape, [height]) * 2**23
    primed = apply("xor", moved(first, height), sign * (2**16 - 1) // (2**kind.width - 1))
    primed = primed | _EXPONENT_BITS.reindex(shape, [0])
    bits = primed & (rotated(2**first.width - 1, height) | power)
    for piece in others:
        bits = bits | moved(piece, height + below) & rotated(2**piece.width - 1 << below, height)
        below += piece.width
    return _as_float(bits) - (_as_float(power) + (sign + kind.zero))


def _look_up(table: Sequence[int], bits: Value) -> Value:
    """The table is four words, so that it needs no memory."""
    words = [full(bits.shape, int(word), _UINT32) for word in np.array(table, np.int8).view("<u4")]
    is_odd = (bits & 4) > 0
    word = where(bits > 7, where(is_odd, words[3], words[2]), where(is_odd, words[1], words[0]))
    return apply("shift_right", word, apply("shift_left", bits & 3, 3)) & 255


def _as_float(bits: Value) -> Value:
    return Value(p.Bitcast(), [bits], bits.shape, FLOAT32)
