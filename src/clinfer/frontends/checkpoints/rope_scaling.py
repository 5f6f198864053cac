"""RoPE's frequencies, and the ways in which models stretch them for a longer context."""

import math

import numpy as np

from clinfer.ir.dtypes import Array


def frequencies(base: float, pairs: int) -> Array:
    return base ** -(np.arange(pairs) / pairs)


def yarn(base: float, pairs: int, factor: float, original: int, betas: tuple[float, float], truncates: bool) -> Array:
    """Pairs that go round more than `betas[0]` times in the original context keep their pace, and slow ones stretch."""
    first, last = (pairs * math.log(original / (beta * math.tau), base) for beta in betas)
    if truncates:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    stretched = np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
    scaled: Array = frequencies(base, pairs) * (1 - stretched + stretched / factor)
    return scaled


def yarn_magnitude(factor: float, mscale: float = 1) -> float:
    return 1 + 0.1 * mscale * math.log(max(factor, 1))


def llama3(unscaled: Array, factor: float, original: int, bounds: tuple[float, float]) -> Array:
    """Like YaRN, with a ramp that is straight in the number of times that a pair goes round."""
    scaled: Array = unscaled * np.interp(unscaled * original / math.tau, bounds, [1 / factor, 1])
    return scaled
