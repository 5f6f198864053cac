"""Products with weights that are quantised in blocks, and tables of them. They stay packed on the device."""

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.formats import E2M1
from clinfer.frontends.onnx.operators.linear import matmul
from clinfer.frontends.onnx.operators.microsoft import DOMAIN
from clinfer.frontends.onnx.operators.microsoft.fused import biased
from clinfer.frontends.onnx.registry import operator
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT32, INT64, NARROW, UINT8, UINT32
from clinfer.ir.expr import Size, ceil_div, product
from clinfer.ir.formats import Bits, Format, Numbers
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, constant, where
from clinfer.ir.views import along_axis, narrow, pad_axis, replaced
from clinfer.nn import casts
from clinfer.nn.activations import clip
from clinfer.nn.indexing import take

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)  # bitsandbytes' own, not E2M1
_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip


def unpacked(packed: Value, count: Size, bits: int) -> Value:
    """The first `count` codes along the last axis, from bytes that hold several, lowest bits first."""
    codes = (packed.reshape([*packed.shape, 1]) / constant(2 ** np.arange(0, 8, bits), UINT8)) & (2**bits - 1)
    return narrow(codes.reshape([*packed.shape[:-1], product(codes.shape[-2:])]), packed.rank - 1, 0, count)


def nibbles(codes: Value) -> Value:
    """The inverse of `unpacked`, for 4 bits."""
    low, high = (narrow(codes.cast(UINT8), codes.rank - 1, first, codes.shape[-1] // 2, 2) & 15 for first in (0, 1))
    return low | high * 16


def _in_blocks(format: Format, floats: Value, data: Value) -> Value:
    """From each block's floats [..., blocks, *], and all the blocks' bytes in any shape."""
    size = int(data.size) // int(product(floats.shape[:-1]))
    rows = data.reshape([*floats.shape[:-1], size]).copy()
    return build.dequantize(format, floats, Value(p.Words(), [rows], [*rows.shape[:-1], size // 4], INT32).cast(UINT32))


def integer_weights(packed: Value, scales: Value, zeros: Value | None, bits: int, block: int) -> Value:
    """Scales and zero points are [..., blocks], and the result is [..., blocks * block]."""
    if bits not in (2, 4, 8) or block < 1:
        raise ModelError(f"{bits} bits in blocks of {block} are not supported")
    floats, centre = scales.reshape([*scales.shape, 1]), 0 if zeros else 2 ** (bits - 1)
    offsets = zeros and -zeros.cast(FLOAT32).reshape(floats.shape) * floats.cast(FLOAT32)
    if block % 16:
        steps = unpacked(packed.reshape([*scales.shape, ceil_div(block * bits, 8)]), block, bits).cast(FLOAT32) - centre
        weights = steps * floats.cast(FLOAT32) + offsets if offsets else steps * floats.cast(FLOAT32)
        return weights.reshape([*scales.shape[:-1], scales.shape[-1] * block])
    codes = Numbers((Bits(bits, lambda i: bits * i),), zero=centre)
    floats = build.concat([floats.cast(FLOAT32), offsets], -1) if offsets else floats
    return _in_blocks(Format(f"{bits} bits{' less their middle' * bool(centre)}", block, codes), floats, packed)


def zero_points(zeros: Value, scales: Value, bits: int) -> Value:
    """In the shape of the scales. Bytes hold several, and each row starts on a new one."""
    if zeros.dtype != UINT8:
        return zeros.reshape(scales.shape)
    return unpacked(zeros.reshape([*scales.shape[:-1], ceil_div(scales.shape[-1] * bits, 8)]), scales.shape[-1], bits)


def _linear(a: Value, weights: Value, bias: Value | None = None) -> Value:
    return biased(matmul(a.cast(FLOAT32), weights.permute([1, 0])).cast(a.dtype), bias)


@operator("MatMulNBits", domain=DOMAIN)
def matmul_n_bits(
    a: Value, packed: Value, scales: Value, zeros: Value | None = None, block_of: Value | None = None,
    bias: Value | None = None,
    *, K: int, N: int, block_size: int, bits: int = 4, weight_prepacked: int = 0,
    accuracy_level: int = 0,  # the least precision that would do, which full precision always meets
) -> Value:  # fmt: skip
    if weight_prepacked:
        raise ModelError("weights that were prepacked for CUDA are not supported")
    scales = scales.reshape([N, ceil_div(K, max(block_size, 1))])
    zeros = zeros and zero_points(zeros, scales, bits)
    if not block_of:
        return _linear(a, narrow(integer_weights(packed, scales, zeros, bits, block_size), 1, 0, K), bias)
    blocks, codes = narrow(block_of, 0, 0, K), unpacked(packed.reshape([N, packed.size // N]), K, bits).cast(FLOAT32)
    centres = take(zeros.cast(FLOAT32), blocks, 1) if zeros else 2 ** (bits - 1)
    return _linear(a, (codes - centres) * take(scales.cast(FLOAT32), blocks, 1), bias)


@operator("MatMulBnb4", domain=DOMAIN)
def matmul_bitsandbytes(
    a: Value, packed: Value, scales: Value,
    *, K: int, N: int, block_size: int, quant_type: int, transB: int = 1, training_mode: int = 0,
) -> Value:  # fmt: skip
    """Its blocks run on from row to row, and a byte's high half comes first."""
    name, levels = [("FP4", (*_FP4, *(-each for each in _FP4))), ("NF4", _NF4)][quant_type]
    format = Format(name, block_size, Numbers((Bits(4, lambda i: i // 2 * 8 + 4 - i % 2 * 4),), levels=levels))
    if K % block_size == 0:
        weights = _in_blocks(format, scales.reshape([N, K // block_size, 1]), packed)
    else:
        whole = pad_axis(packed.reshape([packed.size]), 0, 0, scales.size * block_size // 2 - packed.size)
        weights = narrow(_in_blocks(format, scales.reshape([scales.size, 1]), whole), 0, 0, N * K).reshape([N, K])
    return _linear(a, weights if transB else weights.permute([1, 0]))


def _float_weights(name: str, codes: Numbers, data: Value, scales: Value, block: int, unit: float = 1) -> Value:
    (rows, blocks), depth = scales.shape, data.shape[1] * 8 // codes.width
    whole = pad_axis(data, 1, 0, blocks * block * codes.width // 8 - data.shape[1])
    return narrow(
        _in_blocks(Format(name, block, codes, unit=unit), scales.reshape([rows, blocks, 1]), whole), 1, 0, depth
    )


@operator("MatMulBlockQuantizedFp8Weight", domain=DOMAIN)
def matmul_fp8(
    a: Value, b: Value, scales: Value, a_scale: Value | None = None, bias: Value | None = None, *, block_size: int = 128
) -> Value:
    if a_scale:
        a = (casts.cast(a.cast(FLOAT32) / a_scale, b.dtype).cast(FLOAT32) * a_scale).cast(a.dtype)
    codes = Numbers((Bits(8, lambda i: 8 * i),), is_e4m3=True, is_signed=True)
    return _linear(a, _float_weights("E4M3", codes, casts.to_bits(b), scales, block_size), bias)


@operator("MatMulBlockQuantizedFp4Weight", domain=DOMAIN)
def matmul_fp4(
    a: Value, b: Value, scales: Value, gain: Value, input_scale: Value | None = None, bias: Value | None = None,
    *, block_size: int = 16,
) -> Value:  # fmt: skip
    scales = casts.from_bits(scales, NARROW["float8_e4m3fn"]).cast(FLOAT16)
    weights = _float_weights("E2M1", Numbers((Bits(4, lambda i: 4 * i),), table=E2M1), b, scales, block_size, 0.5)
    return biased((_linear(a.cast(FLOAT32), weights) * gain.reshape([])).cast(a.dtype), bias)


@operator("GatherBlockQuantized", domain=DOMAIN)
def gather_block_quantized(
    data: Value, indices: Value, scales: Value, zeros: Value | None = None,
    *, bits: int = 4, block_size: int = 128, gather_axis: int = 0, quantize_axis: int = 1,
) -> Value:  # fmt: skip
    """Only what is gathered is decoded. An index that is out of range gives zeros."""
    axis, across, last = data.axis(gather_axis), data.axis(quantize_axis), data.rank - 1
    ids, extent = indices.reshape([indices.size]).cast(INT64), data.shape[axis]
    places = clip(where(ids < 0, ids + extent, ids), 0, extent - 1)
    centre = 0
    if data.dtype == UINT8:
        codes, centre = unpacked(take(data, places, axis), data.shape[last] * 8 // bits, bits), 2 ** (bits - 1)
        zeros = zeros and zero_points(zeros, scales, bits)
    elif data.dtype in (NARROW["int4"], NARROW["uint4"]) and axis != last and data.shape[last] % 2 == 0:
        centre = 8 * (data.dtype.kind == "i")
        codes = unpacked(take(nibbles(data.cast(INT32) + centre).copy(), places, axis), data.shape[last], 4)
        zeros = zeros and (zeros.cast(INT32) + centre).cast(UINT8)
    else:
        codes = take(data, places, axis)

    def spread(parameter: Value) -> Value:
        block, index = block_size or data.shape[across], axes_of(codes.shape)
        if parameter.shape[axis] != 1:
            parameter = take(parameter, places / block if axis == across else places, axis)
        index = index if axis == across else replaced(index, across, index[across] // block)
        own = [0 if size == 1 else at for size, at in zip(parameter.shape, index, strict=True)]
        return parameter.reindex(codes.shape, own).cast(FLOAT32)

    y = (codes.cast(FLOAT32) - (spread(zeros) if zeros else centre)) * spread(scales)
    y = where(along_axis((ids >= -extent) & (ids < extent), axis, y.rank), y, 0).cast(scales.dtype)
    return y.reshape([*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]])
