"""Choosing the next token on the device. The filters come in llama.cpp's order, with the temperature last.

Every setting is data, in residents that a `pack_` function fills, so a few plans serve all replies.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32, UINT8, UINT64, Array
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import LEAST_SYMBOL
from clinfer.ir.value import Value, apply, constant, iota, placeholder, where
from clinfer.ir.views import narrow
from clinfer.llm.sampling import MOST_ALTERNATIVES, Draw
from clinfer.nn import random
from clinfer.nn.reductions import log_softmax, softmax
from clinfer.nn.scans import cumulative
from clinfer.nn.sorting import top_k

CANDIDATES = 1, 64, 1024, 2**31  # how many of the likeliest tokens a plan sorts


def pack_adjustments(
    draws: Sequence[Draw], adjustments: Sequence[Mapping[int, tuple[float, float]]], vocabulary: int
) -> dict[str, Array]:
    shape = len(draws), max(LEAST_SYMBOL, *map(len, adjustments))
    tokens, numbers = np.full(shape, -1, INT32), np.ones((*shape, 2), FLOAT32)
    for row, own in enumerate(adjustments):
        if own:
            tokens[row, : len(own)], numbers[row, : len(own)] = list(own), list(own.values())
    size = ceil_div(vocabulary, 8)
    allowed = b"".join((each.allowed or b"\xff" * size)[:size] for each in draws)
    return {"adjusted": tokens, "adjustments": numbers, "allowed": np.frombuffer(allowed, UINT8)}


def adjust(logits: Value, count: Size) -> Value:
    """Applies penalties and biases to `count` tokens of each row, and then its mask."""
    rows, vocabulary = logits.shape
    tokens, numbers = (
        placeholder("adjusted", [rows, count], INT32),
        placeholder("adjustments", [rows, count, 2], FLOAT32),
    )
    penalty, bias = (narrow(numbers, 2, place, 1).reshape(tokens.shape) for place in range(2))
    own = build.gather(logits, tokens, 1, clamps=True)
    logits = build.write(logits, tokens, where(own > 0, own / penalty, own * penalty) + bias, 1, drops=True)
    row, token = axes_of(logits.shape)
    eights = placeholder("allowed", [rows, ceil_div(vocabulary, 8)], UINT8).reindex(logits.shape, [row, token // 8])
    bits = constant(np.resize(1 << np.arange(8, dtype=UINT8), int(vocabulary)))
    return where((eights & bits) > 0, logits, -math.inf)


def pack_filters(draws: Sequence[Draw], vocabulary: int) -> dict[str, Array]:
    numbers = [(max(x.how.temperature, 1e-20), x.how.top_p, x.how.min_p, x.how.candidates(vocabulary)) for x in draws]
    entropy = [each.seed for each in draws], [each.made for each in draws]
    return {"filters": np.array(numbers, FLOAT32), "entropy": np.array(entropy, UINT64)}


def choose(logits: Value, candidates: int) -> Value:
    """The id that follows each row of logits, or -1 where they are not finite. One candidate needs no filters."""
    best, ids = top_k(logits, candidates, 1, largest=True)
    first, chosen = narrow(best, 1, 0, 1), narrow(ids, 1, 0, 1)
    if candidates > 1:
        numbers, ranks = placeholder("filters", [logits.shape[0], 4], FLOAT32), iota(candidates, INT32).cast(FLOAT32)
        temperature, top_p, min_p, own_k = (narrow(numbers, 1, place, 1) for place in range(4))
        best = where(ranks < own_k, best, -math.inf)
        is_likely = (cumulative("add", softmax(best, 1), 1, exclusive=True) < top_p) | (top_p >= 1)
        is_kept = (is_likely & (apply("exp", best - first) >= min_p)) | (ranks < 1)
        drawn = _drawn(where(is_kept, (best - first) / temperature, -math.inf), ids)
        chosen = where(drawn < 0, chosen, drawn)
    return where(apply("abs", first) < math.inf, chosen.cast(INT32), -1)  # a NaN counts as the largest


def _drawn(scores: Value, ids: Value) -> Value:
    """The largest of scores with Gumbel noise is a draw from their softmax. A row's noise is the same in any batch."""
    rows, candidates = scores.shape
    key = random.key(placeholder("entropy", [2, rows, 1], UINT64), 0, None)
    noisy = (scores - apply("log", -apply("log", random.uniform([candidates], key)))).copy()
    is_chosen = apply("equal", noisy, build.reduce("max", noisy, [1])) & (noisy > -math.inf)
    return build.reduce("max", where(is_chosen, ids, -1), [1])


def pack_scored(tokens: Sequence[int]) -> dict[str, Array]:
    return {"scored": np.array(tokens, INT32)}


def score(logits: Value) -> list[Value]:
    """The log probability of one token of each row, and then those of the likeliest, and their ids."""
    (rows, vocabulary), logprobs = logits.shape, log_softmax(logits, 1).copy()
    own = build.gather(logprobs, placeholder("scored", [rows, 1], INT32), 1, clamps=True)
    return [own, *top_k(logprobs, min(MOST_ALTERNATIVES, int(vocabulary)), 1, largest=True)]
