"""Quantising float weights at load, to the very bytes that ggml's reference quantiser makes."""

from collections.abc import Callable

import numpy as np

from clinfer.frontends.checkpoints.formats import TYPES, Stored
from clinfer.ir.dtypes import Array, DType

# BF16 is held as its bits, since importing ml_dtypes takes longer than loading a small model.
FLOATS: dict[str, DType] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": np.dtype("<u2")}
_BLOCK = 32
_BLOCKS_AT_ONCE = 2**11  # so that the temporaries stay in the processor's cache


def as_float32(floats: Array) -> Array:
    """From any of `FLOATS`."""
    return (floats.astype(np.uint32) << 16).view(np.float32) if floats.dtype.kind == "u" else floats.astype(np.float32)


def _q8_0(blocks: Array) -> tuple[Array, Array]:
    scales = np.abs(blocks).max(1, keepdims=True) / 127
    scaled = blocks * _inverse(scales)
    whole = np.trunc(scaled)
    return scales, (whole + np.trunc(2 * (scaled - whole))).astype(np.int8)  # halves round away from zero


def _q4_0(blocks: Array) -> tuple[Array, Array]:
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1) / -8
    codes = np.minimum((blocks * _inverse(scales) + 8.5).astype(np.uint8), 15)
    return scales, codes[:, :16] | codes[:, 16:] << 4


def _inverse(scales: Array) -> Array:
    return np.where(scales == 0, 0, 1 / scales)


QUANTIZERS: dict[str, Callable[[Array], tuple[Array, Array]]] = {"Q8_0": _q8_0, "Q4_0": _q4_0}


def can_quantize(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[-1] % _BLOCK == 0


def quantize(matrix: Stored, name: str) -> Stored:
    blocks = matrix.data.view(FLOATS[matrix.type.format.name]).reshape(-1, _BLOCK)
    packed = np.empty((len(blocks), TYPES[name].size), np.uint8)
    with np.errstate(all="ignore"):
        for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
            part = slice(start, start + _BLOCKS_AT_ONCE)
            scales, codes = QUANTIZERS[name](as_float32(blocks[part]))
            packed[part, :2], packed[part, 2:] = scales.astype("<f2").view(np.uint8), codes.view(np.uint8)
    return Stored(TYPES[name], packed.reshape(*matrix.shape[:-1], -1))
