"""Casts that reach the narrow types too, and those types' bits. Kernels compute them in a wider type."""

from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import BOOL, FLOAT32, INT32, UINT8, DType, Narrow, computed_as, for_numpy, highest, lowest
from clinfer.ir.value import Value, apply, constant, where
from clinfer.nn.activations import clip
from clinfer.nn.indexing import take

_UINT32 = np.dtype(np.uint32)


def cast(x: Value, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Value:
    """As ONNX's Cast. The options are for 8-bit floats."""
    if not isinstance(dtype, Narrow) or x.dtype == dtype:
        return x.cast(dtype)
    if dtype.kind != "f":
        low = lowest(dtype)
        x = clip(x, low, highest(dtype)) if x.dtype.kind == "f" else x  # integers wrap, as they do for wider types
        return (((x.cast(INT32) - low) & 2**dtype.bits - 1) + low).cast(dtype)
    if _limits(dtype).nmant == 0:
        return _power_of_two(x.cast(FLOAT32), saturate, round_mode).cast(dtype)
    return _rounded(x.cast(FLOAT32), dtype, saturate and dtype.bits == 8).cast(dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    if _width(x.dtype) != _width(dtype):
        raise ModelError(f"{x.dtype} and {dtype} differ in width")
    return from_bits(to_bits(x), dtype)


def bits_type(dtype: DType) -> DType:
    return np.dtype(f"u{for_numpy(dtype).itemsize}")


def to_bits(x: Value) -> Value:
    """The unsigned integers that NumPy stores the elements as."""
    dtype, unsigned = x.dtype, bits_type(x.dtype)
    if dtype == BOOL or computed_as(dtype) == dtype:
        return _same_bits(x, unsigned)
    if dtype.kind != "f":
        return x.cast(UINT8) & (1 << _width(dtype)) - 1
    limits, real = _limits(dtype), x.cast(FLOAT32)
    real = _rounded(real, dtype, False) if limits.nmant else real
    size, sign = apply("abs", real), apply("shift_right", _same_bits(real, _UINT32), 31) * 2 ** (limits.bits - 1)
    code = apply("shift_right", _same_bits(size, _UINT32), 23 - limits.nmant)
    if limits.nexp < 8:  # else its exponent is float32's own
        code = code - (126 + limits.minexp) * 2**limits.nmant
        code = where(
            size < float(limits.smallest_normal), (size / float(limits.smallest_subnormal) + 0.5).cast(_UINT32), code
        )
    nan, infinity = (
        np.array(each, np.float32).astype(for_numpy(dtype)).view(unsigned).item() for each in (np.nan, np.inf)
    )
    code = where(apply("equal", size, size), where(size < np.inf, code, infinity), nan)
    return (code | sign if limits.nmant else code).cast(unsigned)


def from_bits(bits: Value, dtype: DType) -> Value:
    if dtype == BOOL or computed_as(dtype) == dtype:
        return _same_bits(bits, dtype)
    if dtype.kind != "f":
        return cast(bits, dtype)
    if _limits(dtype).nexp == 8 and _limits(dtype).nmant:
        return _same_bits(bits.cast(_UINT32) * 2**16, FLOAT32).cast(dtype)
    codes = np.arange(2 ** (8 * bits.dtype.itemsize), dtype=bits.dtype)
    with np.errstate(invalid="ignore"):
        return take(constant(codes.view(for_numpy(dtype)).astype(np.float32)), bits, 0).cast(dtype)


def _same_bits(x: Value, dtype: DType) -> Value:
    return (
        x.cast(dtype)
        if {x.dtype.kind, dtype.kind} <= set("biu") or x.dtype == dtype
        else Value(p.Bitcast(), [x], x.shape, dtype)
    )


def _width(dtype: DType) -> int:
    return dtype.bits if isinstance(dtype, Narrow) else 8 * dtype.itemsize


def _limits(dtype: DType) -> Any:
    import ml_dtypes  # slow to import, and most models have no narrow type

    return (ml_dtypes.finfo if dtype.kind == "f" else ml_dtypes.iinfo)(for_numpy(dtype))


def _rounded(x: Value, dtype: DType, saturate: bool) -> Value:
    """To the nearest number of a float type, ties to even, and with what that type has for NaN, overflow and -0.0."""
    limits, bits = _limits(dtype), _same_bits(x, _UINT32)
    dropped, largest = 23 - limits.nmant, float(limits.max)
    bits = bits + (apply("shift_right", bits, dropped) & 1) + (2 ** (dropped - 1) - 1)
    y = _same_bits(bits & 2**32 - 2**dropped, FLOAT32)
    if limits.nexp < 8:
        step = float(limits.smallest_subnormal)
        y = where(apply("abs", x) < float(limits.smallest_normal), apply("round", x * (1 / step)) * step, y)
    nan, overflow, negative_zero = (
        np.array([np.nan, np.inf, -0.0], np.float32).astype(for_numpy(dtype)).astype(np.float32).tolist()
    )
    y = clip(y, -largest, largest) if saturate else where(y > largest, overflow, where(y < -largest, -overflow, y))
    y = y if np.signbit(negative_zero) else where(apply("equal", y, 0), 0, y)
    return where(apply("equal", x, x), y, nan)


def _power_of_two(x: Value, saturate: bool, round_mode: str) -> Value:
    """Through the exponent's bits, since the least of these is subnormal in float32."""
    bits = _same_bits(apply("abs", x), _UINT32)
    carry = {"up": 2**23 - 1, "nearest": 2**22, "down": 0}[round_mode]
    exponent = where(bits <= 2**22, 0, apply("shift_right", bits + carry, 23))
    y = _same_bits(where(apply("equal", exponent, 0), 2**22, apply("min", exponent, 254) * 2**23), FLOAT32)
    is_valid = apply("equal", x, x) if saturate else (bits >= 2**22) & (exponent < 255)
    return where(is_valid, y, np.nan)
