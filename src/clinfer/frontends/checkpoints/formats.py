"""ggml's types of tensor. Each is a description, from which the kernels' decoders and the NumPy one are made."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clinfer.ir import build
from clinfer.ir.dtypes import Array
from clinfer.ir.formats import Bits, Format, Numbers
from clinfer.ir.value import Value, constant


@dataclass(frozen=True)
class BlockType:
    number: int  # in a GGUF file
    halves: range  # the bytes of a block that hold its float16 scale and offset
    words: range  # and those that hold its bit fields
    format: Format

    @property
    def size(self) -> int:
        """Of a block, in bytes."""
        return max(self.halves.stop, self.words.stop)

    def fields(self, data: Array) -> tuple[Array, Array]:
        """Views of rows of bytes as each block's floats and words."""
        blocks = data.reshape(*data.shape[:-1], data.shape[-1] // self.size, self.size)
        halves, words = (blocks[..., part.start : part.stop] for part in (self.halves, self.words))
        return halves.view("<f2"), words.view("<u4")

    def value(self, data: Array, key: Hashable) -> Value:
        """Rows of bytes as float32 weights that stay packed on the device. `key` stands for the bytes."""
        floats, words = (constant(field, key=(key, place)) for place, field in enumerate(self.fields(data)))
        return build.dequantize(self.format, floats, words)


def _strided(width: int, span: int, first: int = 0) -> Bits:
    """From byte `first`, neighbours lie in `span` neighbouring bytes; then come those bytes' next `width` bits."""
    layers = 8 // width

    def at(i: Any) -> Any:
        return 8 * (first + i // (span * layers) * span + i % span) + i // span % layers * width

    return Bits(width, at)


def _dense(width: int, first: int = 0) -> Bits:
    return Bits(width, lambda i: 8 * first + width * i)


def _numbers(*pieces: Bits, **meaning: Any) -> Numbers:
    return Numbers(pieces, **meaning)


# Twelve bytes hold four 6-bit scales, four minima, and the low halves of the other eight, whose tops fill the gaps.
_K_SCALES = _numbers(Bits(4, lambda i: 8 * i + i // 4 * 32), Bits(2, lambda i: i % 4 * 8 + 4 + i // 4 * 2))
_K_MINIMA = _numbers(Bits(4, lambda i: 32 + 8 * i + i // 4 * 4), Bits(2, lambda i: i % 4 * 8 + 36 + i // 4 * 2))
_CURVE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)

TYPES = {
    each.format.name: each
    for each in (
        BlockType(0, range(0), range(4), Format("F32", 1, _numbers(_dense(32), is_float=True))),
        BlockType(1, range(2), range(0), Format("F16", 1, None)),
        BlockType(30, range(0), range(4), Format("BF16", 2, _numbers(_dense(16), is_float=True))),
        BlockType(2, range(2), range(2, 18), Format("Q4_0", 32, _numbers(_strided(4, 16), zero=8))),
        BlockType(3, range(4), range(4, 20), Format("Q4_1", 32, _numbers(_strided(4, 16)))),
        BlockType(6, range(2), range(2, 22), Format("Q5_0", 32, _numbers(_strided(4, 16, 4), _dense(1), zero=16))),
        BlockType(7, range(4), range(4, 24), Format("Q5_1", 32, _numbers(_strided(4, 16, 4), _dense(1)))),
        BlockType(8, range(2), range(2, 34), Format("Q8_0", 32, _numbers(_dense(8), is_signed=True))),
        BlockType(10, range(80, 84), range(80), Format(
            "Q2_K", 256, _numbers(_strided(2, 32, 16)), group=16, run=128,
            scales=_numbers(Bits(4, lambda i: 8 * i)), minima=_numbers(Bits(4, lambda i: 8 * i + 4)),
        )),
        BlockType(11, range(108, 110), range(108), Format(
            "Q3_K", 256, _numbers(_strided(2, 32, 32), _strided(1, 32), zero=4), group=16, run=128,
            scales=_numbers(_strided(4, 8, 96), _strided(2, 4, 104), zero=32),
        )),
        BlockType(12, range(4), range(4, 144), Format(
            "Q4_K", 256, _numbers(_strided(4, 32, 12)), group=32, run=64, scales=_K_SCALES, minima=_K_MINIMA,
        )),
        BlockType(13, range(4), range(4, 176), Format(
            "Q5_K", 256, _numbers(_strided(4, 32, 44), _strided(1, 32, 12)), group=32, run=64,
            scales=_K_SCALES, minima=_K_MINIMA,
        )),
        BlockType(14, range(208, 210), range(208), Format(
            "Q6_K", 256, _numbers(_strided(4, 64), _strided(2, 32, 128), zero=32), group=16, run=128,
            scales=_numbers(_dense(8, 192), is_signed=True),
        )),
        BlockType(20, range(2), range(2, 18), Format("IQ4_NL", 32, _numbers(_strided(4, 16), table=_CURVE))),
        BlockType(23, range(2), range(136), Format(
            "IQ4_XS", 256, _numbers(_strided(4, 16, 8), table=_CURVE), group=32,
            scales=_numbers(_dense(4, 4), _dense(2, 2), zero=32),
        )),
    )
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor as a file holds it."""

    type: BlockType
    data: Array  # bytes, with a row of the tensor along the last axis

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.data.shape[:-1], self.data.shape[-1] // self.type.size * self.type.format.length)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def value(self) -> Value:
        return self.type.value(self.data, self)

    def decoded(self) -> Array:
        """As float32, for small tensors such as a norm's gains."""
        return self.type.format.decode(*self.type.fields(self.data))


def as_f32(array: Array) -> Stored:
    return Stored(TYPES["F32"], np.ascontiguousarray(array, "<f4").view(np.uint8))
