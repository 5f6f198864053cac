"""Packed weights spelled out as arithmetic on their words, for kernels to compute wherever they read one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size
from clinfer.ir.formats import Numbers
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply, full, iota, where

_UINT32 = np.dtype(np.uint32)
# An integer in the low bits of this float is added to it. GPUs convert integers at an eighth of that speed.
_TWO_TO_23, _ITS_BITS = 2**23, 0x4B000000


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
        return _meaning(kind, _bits(kind, words, shape, block, i))

    scales, offsets = [*fields, None, None][:2]
    if scales and format.scales:
        scales = scales * numbers(format.scales, place // format.group)
    if offsets and format.minima:
        offsets = -offsets * numbers(format.minima, place // format.group)
    return Decoded(numbers(format.codes, place), scales, offsets)


def _bits(kind: Numbers, words: Value, shape: Sequence[Size], block: Sequence[Size], i: Size) -> Value:
    joined, below = full(shape, 0, _UINT32), 0
    for piece in kind.pieces:
        at = piece.at(i)
        word, shift = words.reindex(shape, [*block, at // 32]), iota(32, _UINT32).reindex(shape, [at % 32])
        joined = joined | apply("shift_left", apply("shift_right", word, shift) & 2**piece.width - 1, below)
        below += piece.width
    return joined


def _meaning(kind: Numbers, bits: Value) -> Value:
    if kind.is_float:
        return _as_float(apply("shift_left", bits, 32 - kind.width))
    sign = 128 if kind.table else kind.is_signed << kind.width - 1
    bits = _look_up(kind.table, bits) if kind.table else bits
    return _as_float(apply("xor", bits, _ITS_BITS | sign)) - (_TWO_TO_23 + sign + kind.zero)


def _look_up(table: Sequence[int], bits: Value) -> Value:
    """The table is four words, so that it needs no memory."""
    words = [full(bits.shape, int(word), _UINT32) for word in np.array(table, np.int8).view("<u4")]
    is_odd = (bits & 4) > 0
    word = where(bits > 7, where(is_odd, words[3], words[2]), where(is_odd, words[1], words[0]))
    return apply("shift_right", word, apply("shift_left", bits & 3, 3)) & 255


def _as_float(bits: Value) -> Value:
    return Value(p.Bitcast(), [bits], bits.shape, FLOAT32)
