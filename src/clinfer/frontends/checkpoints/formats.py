"""ggml's types of tensor. Each is a description, from which the kernels' decoders and the NumPy one are made."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from clinfer.errors import Error
from clinfer.ir import build
from clinfer.ir.dtypes import Array
from clinfer.ir.formats import Bits, Format, Grid, Numbers, Trits
from clinfer.ir.value import Value, constant


@dataclass(frozen=True)
class BlockType:
    number: int  # in a GGUF file
    halves: range  # the bytes of a block that hold its float16 scale and offset
    words: range  # and those that hold its bit fields
    format: Format
    find_scale: Callable[[Array], Array] | None = None  # from blocks of bytes, where it is no plain float16

    @property
    def size(self) -> int:
        """A block's size in bytes."""
        return max(self.halves.stop, self.words.stop)

    def fields(self, data: Array) -> tuple[Array, Array]:
        """Views of rows of bytes as each block's floats and words."""
        blocks = data.reshape(*data.shape[:-1], data.shape[-1] // self.size, self.size)
        halves, words = (blocks[..., part.start : part.stop] for part in (self.halves, self.words))
        return self.find_scale(blocks) if self.find_scale else halves.view("<f2"), words.view("<u4")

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


def _fours(width: int, first: int, step: int, stride: int) -> Bits:
    """From bit `first`, four numbers lie `step` bits apart, and the next four `stride` bits on."""
    return Bits(width, lambda i: first + i // 4 * stride + i % 4 * step)


def _spaced(width: int, first: int, step: int) -> Bits:
    return Bits(width, lambda i: first + i * step)


@cache
def _table(name: str, factor: int) -> Array:
    """The grids are part of the formats, and the gguf package publishes them."""
    try:
        import gguf.quants
    except ImportError as failure:
        raise Error(f"the format {name} needs the gguf package: pip install 'clinfer[llm]'") from failure
    kind = getattr(gguf.quants, name)
    kind.init_grid()
    return np.asarray(kind.grid.reshape(kind.grid_shape) * factor, np.int8)


def _gridded(name: str, width: int, rows: Numbers, scales: Bits, group: int, unit: float, **bits: Bits) -> Format:
    table = partial(_table, name, 8 if "shifts" in bits else 1)  # a shift is an eighth of a step
    grid = Grid(table, width, rows, **{role: _numbers(each) for role, each in bits.items()})
    return Format(name, 256, grid, group=group, scales=_numbers(scales, is_odd=True), unit=unit)


def _scattered_scale(blocks: Array) -> Array:
    """IQ1_M's lies in the top four bits of its last four pairs of bytes."""
    nibbles = (blocks[..., 49::2] >> 4).astype("<u2") << np.arange(0, 16, 4, dtype="<u2")
    return np.asarray(nibbles.sum(-1, "<u2", keepdims=True)).view("<f2")


def _by_part(i: Any, first: Any, second: Any, third: Any) -> Any:
    """TQ1_0 holds 160 codes in 32 bytes, 80 in 16, and 16 in 4."""
    return first + i // 160 * (second - first) + i // 240 * (third - second)


_TRITS = Trits(
    _numbers(Bits(8, lambda i: 8 * _by_part(i, i % 32, 32 + i % 16, 48 + i % 4))),
    lambda i: _by_part(i, i // 32, i // 16 - 10, i // 4 - 60),
)
# Twelve bytes hold four 6-bit scales, four minima, and the low halves of the other eight, whose tops fill the gaps.
_K_SCALES = _numbers(Bits(4, lambda i: 8 * i + i // 4 * 32), Bits(2, lambda i: i % 4 * 8 + 4 + i // 4 * 2))
_K_MINIMA = _numbers(Bits(4, lambda i: 32 + 8 * i + i // 4 * 4), Bits(2, lambda i: i % 4 * 8 + 36 + i // 4 * 2))
_CURVE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # twice the 4-bit floats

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
        BlockType(16, range(2), range(2, 66), _gridded(
            "IQ2_XXS", 8, _numbers(_fours(8, 0, 8, 64)), _spaced(4, 60, 64), 32, 1 / 8, signs=_fours(7, 32, 7, 64)
        )),
        BlockType(17, range(2), range(2, 74), _gridded(
            "IQ2_XS", 8, _numbers(_spaced(9, 0, 16)), _dense(4, 64), 16, 1 / 8, signs=_spaced(7, 9, 16)
        )),
        BlockType(22, range(2), range(2, 82), _gridded(
            "IQ2_S", 8, _numbers(_dense(8), _dense(2, 64)), _dense(4, 72), 16, 1 / 8, signs=_dense(8, 32)
        )),
        BlockType(18, range(2), range(2, 98), _gridded(
            "IQ3_XXS", 4, _numbers(_dense(8)), _spaced(4, 540, 32), 32, 1 / 4, signs=_fours(7, 512, 7, 32)
        )),
        BlockType(21, range(2), range(2, 110), _gridded(
            "IQ3_S", 4, _numbers(_dense(8), _dense(1, 64)), _dense(4, 104), 32, 1, signs=_dense(8, 72)
        )),
        BlockType(19, range(2), range(2, 50), _gridded(
            "IQ1_S", 8, _numbers(_dense(8), _fours(3, 256, 3, 16)), _spaced(3, 268, 16), 32, 1 / 8,
            shifts=_fours(1, 271, 0, 16),
        )),
        BlockType(29, range(0), range(56), _gridded(
            "IQ1_M", 8, _numbers(_dense(8), _spaced(3, 256, 4)), _fours(3, 384, 3, 16), 16, 1 / 8,
            shifts=_spaced(1, 259, 4),
        ), _scattered_scale),
        BlockType(34, range(52, 54), range(52), Format("TQ1_0", 256, _TRITS)),
        BlockType(35, range(64, 66), range(64), Format("TQ2_0", 256, _numbers(_strided(2, 32), zero=1), run=128)),
        BlockType(39, range(1), range(1, 17), Format(
            "MXFP4", 32, _numbers(_strided(4, 16), table=E2M1), has_exponent=True
        ), lambda blocks: blocks[..., :1].astype("<f2")),
        BlockType(40, range(0), range(36), Format(
            "NVFP4", 64, _numbers(_strided(4, 8, 4), table=E2M1), group=16, unit=0.5,
            scales=_numbers(_dense(8), is_e4m3=True),
        )),
    )
}  # fmt: skip
# ONNX's DequantizePacked has these too. The gguf package cannot decode them.
RARE_TYPES = {
    each.format.name: each
    for each in (
        BlockType(9, range(2), range(4, 36), Format("Q8_1", 32, _numbers(_dense(8), is_signed=True))),
        BlockType(15, range(0), range(292), Format(
            "Q8_K", 256, _numbers(_dense(8, 4), is_signed=True), scales=_numbers(_dense(32), is_float=True)
        )),
        BlockType(41, range(2), range(2, 18), Format("Q1_0", 128, _numbers(_dense(1), levels=(-1, 1)))),
        BlockType(42, range(2), range(2, 18), Format("Q2_0", 64, _numbers(_dense(2), zero=1))),
    )
}  # fmt: skip


@cache
def fp8(length: int) -> BlockType:
    """Not one of ggml's: a float32 scale, and then so many 8-bit floats."""
    codes, scales = _numbers(_dense(8, 4), is_e4m3=True, is_signed=True), _numbers(_dense(32), is_float=True)
    return BlockType(-length, range(0), range(4 + length), Format("FP8", length, codes, scales=scales))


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
