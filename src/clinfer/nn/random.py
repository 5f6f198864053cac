"""Random numbers as a hash of each element's place, so that any kernel can compute any of them."""

import math
import struct
from collections.abc import Sequence

from clinfer.ir.dtypes import FLOAT32, UINT64
from clinfer.ir.expr import Size, product
from clinfer.ir.value import Value, apply, iota, scalar
from clinfer.ir.views import narrow

_GOLDEN = 0x9E3779B97F4A7C15


def key(entropy: Value, stream: int, seed: float | None) -> Value:
    """From a session's own random number, or else a seed, and from its count of runs."""
    own, runs = (narrow(entropy, 0, place, 1).reshape(entropy.shape[1:]) for place in (0, 1))
    start = own + stream if seed is None else scalar(struct.unpack("Q", struct.pack("d", seed))[0], UINT64)
    return _mixed(_mixed(start) + runs)


def uniform(shape: Sequence[Size], key: Value) -> Value:
    """float32 from 0 up to 1."""
    return _fraction(_bits(shape, key), 40)


def normal(shape: Sequence[Size], key: Value) -> Value:
    """float32, by the method of Box and Muller."""
    bits = _bits(shape, key)
    radius = apply("sqrt", apply("log", 1 - _fraction(bits, 40)) * -2)
    return radius * apply("cos", _fraction(bits, 0) * math.tau)


def _bits(shape: Sequence[Size], key: Value) -> Value:
    return _mixed(iota(product(shape), UINT64).reshape(shape) * _GOLDEN + key)


def _fraction(bits: Value, lowest: int) -> Value:
    return (apply("shift_right", bits, lowest) & 2**24 - 1).cast(FLOAT32) * 2.0**-24


def _mixed(x: Value) -> Value:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = apply("xor", x, apply("shift_right", x, shift)) * factor
    return apply("xor", x, apply("shift_right", x, 31))
