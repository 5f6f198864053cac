"""Rotary position embeddings, on [batch, positions, heads, size]."""

import math
from itertools import accumulate

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.ggml.registry import operator
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT64, Array
from clinfer.ir.value import Value, apply, constant
from clinfer.ir.views import narrow
from clinfer.nn.attention import rotate
from clinfer.nn.indexing import take

_NORMAL, _NEOX, _MULTI, _VISION, _MULTI_INTERLEAVED = 0, 2, 8, 24, 40


def _coordinates(pairs: int, sections: tuple[int, ...], mode: int) -> tuple[list[int], list[int]]:
    """For each pair, which of a token's four positions turns it, and the rank of its frequency."""
    starts, chosen, ranks = [0, *accumulate(sections[:3])], [], []
    restarted = [0] * len(sections)  # in vision, each section begins again at the highest frequency
    for pair in range(pairs):
        sector = pair % sum(sections)
        if mode == _VISION and sector in starts:
            restarted[starts.index(sector)] = pair
        if mode == _MULTI_INTERLEAVED:
            chosen.append(sector % 3 if sector < 3 * sections[sector % 3] else 3)
        else:
            chosen.append(sum(sector >= start for start in starts[1:]))
        ranks.append(pair - restarted[chosen[-1]])
    return chosen, ranks


def _unstretched(pairs: int, size: int, base: float, context: int, turns: tuple[float, float], is_exact: int) -> Array:
    """YaRN's ramp: 1 for pairs that turn often within the trained context, falling to 0 for those that hardly do."""
    first, last = (size * math.log(context / (count * math.tau)) / (2 * math.log(base)) for count in turns)
    first, last = (first, last) if is_exact else (math.floor(first), math.ceil(last))
    first, last = max(first, 0), min(last, size - 1)
    return np.asarray(1 - np.clip((np.arange(pairs) - first) / max(last - first, 1e-3), 0, 1))


@operator("ROPE")
def rope(
    x: Value, positions: Value, divisors: Value | None = None, *, _past: int, size: int, mode: int, is_exact: int,
    context: int, base: float, stretch: float, yarn: float, gain: float, fast: float, slow: float, time: int,
    height: int, width: int, extra: int, start: int,
) -> Value:  # fmt: skip
    sections, tokens, pairs = (time, height, width, extra), x.shape[1], size if mode == _VISION else size // 2
    if mode not in (_NORMAL, _NEOX, _MULTI, _VISION, _MULTI_INTERLEAVED):
        raise ModelError(f"the mode {mode} is unknown")
    if mode & _MULTI and sum(sections) < 1:
        raise ModelError(f"the mode {mode} needs sections")
    if yarn and min(context, fast, slow) <= 0:
        raise ModelError("YaRN needs a positive n_ctx_orig, beta_fast and beta_slow")
    positions, ranks = positions.reshape([positions.size // tokens, tokens]).permute([1, 0]), list(range(pairs))
    if mode & _MULTI:
        chosen, ranks = _coordinates(pairs, sections, mode)
        positions = take(positions, constant(chosen, INT64), 1)
    kept = yarn * _unstretched(pairs, size, base, context, (fast, slow), is_exact) if yarn else 0
    frequencies = constant(base ** (-2 / size * np.array(ranks)) * (kept + (1 - kept) * stretch), FLOAT32)
    frequencies = frequencies / narrow(divisors.reshape([divisors.size]), 0, 0, pairs) if divisors else frequencies
    angles = (positions.cast(FLOAT32) * frequencies).reshape([1, tokens, pairs])
    gain *= 1 - 0.1 * math.log(stretch) if yarn else 1
    heads = narrow(x, 3, start, x.shape[3] - start).permute([0, 2, 1, 3])
    turned = rotate(heads, apply("cos", angles) * gain, apply("sin", angles) * gain, interleaved=mode == _NORMAL)
    return build.concat([narrow(x, 3, 0, start), turned.permute([0, 2, 1, 3])], 3)
