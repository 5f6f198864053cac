"""ggml's element types. Halves and blocks are computed as float32, and take their type's rounding when stored."""

from collections.abc import Callable
from functools import partial

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.formats import TYPES
from clinfer.frontends.ggml.tensors import ElementType
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT16, FLOAT32, DType, computed_as
from clinfer.ir.value import Value, apply, full, where
from clinfer.nn.reductions import arg_extreme

PLAIN: dict[str, DType] = {
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
}


def is_known(kind: ElementType) -> bool:
    return kind.name in PLAIN or kind.name in TYPES


def array_type(kind: ElementType) -> DType:
    """In the caller's arrays."""
    return PLAIN.get(kind.name, FLOAT32)


def stored(x: Value, kind: ElementType) -> Value:
    """What reading it gives, once it has been written to a tensor of that type."""
    if kind.name in PLAIN:
        return x.cast(PLAIN[kind.name]).cast(computed_as(PLAIN[kind.name]))
    if kind.name == "BF16":
        return _as_bfloat(x.cast(FLOAT32))
    if kind.name not in _QUANTIZERS:
        raise ModelError(f"clinfer cannot quantise to {kind.name}, only to {', '.join(_QUANTIZERS)}")
    blocks = x.cast(FLOAT32).reshape([x.size // kind.block_length, kind.block_length])
    return _QUANTIZERS[kind.name](blocks).reshape(x.shape)


def round_half_away(x: Value) -> Value:
    size = apply("abs", x)
    whole = apply("floor", size)
    return apply("copysign", where(size - whole < 0.5, whole, whole + 1), x)


def _as_half(x: Value) -> Value:
    return x.cast(FLOAT16).cast(FLOAT32)


def _as_bfloat(x: Value) -> Value:
    """Finds the exponent by comparing, since OpenVINO cannot read a float's bits."""
    size, power = apply("abs", x), full(x.shape, 2.0**-126, FLOAT32)
    for step in (64, 64, 64, 32, 16, 8, 4, 2, 1):
        power = where(size > power * 2.0**step, power * 2.0**step, power)
    return apply("round", x / power * 128) / 128 * power


def _inverse(scale: Value) -> Value:
    return where(apply("equal", scale, 0), 0, 1 / scale)


def _bytes(blocks: Value) -> Value:
    scale = build.reduce("max", apply("abs", blocks), [1]) / 127
    return round_half_away(blocks * _inverse(scale)) * _as_half(scale)


def _centred(blocks: Value, zero: int) -> Value:
    """The element of the greatest size gets code 0, whatever its sign."""
    scale = build.gather(blocks, arg_extreme("max", apply("abs", blocks), 1), 1) / -zero
    codes = apply("min", apply("floor", blocks * _inverse(scale) + (zero + 0.5)), 2 * zero - 1)
    return (codes - zero) * _as_half(scale)


def _ranged(blocks: Value, top: int) -> Value:
    least = build.reduce("min", blocks, [1])
    scale = (build.reduce("max", blocks, [1]) - least) / top
    return apply("floor", (blocks - least) * _inverse(scale) + 0.5) * _as_half(scale) + _as_half(least)


_QUANTIZERS: dict[str, Callable[[Value], Value]] = {
    "Q8_0": _bytes,
    "Q4_0": partial(_centred, zero=8),
    "Q5_0": partial(_centred, zero=16),
    "Q4_1": partial(_ranged, top=15),
    "Q5_1": partial(_ranged, top=31),
}
