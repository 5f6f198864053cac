"""Choosing the next token on the device. The filters come in llama.cpp's order, with the temperature last."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from clinfer.errors import InputError
from clinfer.ir import build
from clinfer.ir.dtypes import Array
from clinfer.ir.value import Value, apply, iota, where
from clinfer.ir.views import narrow
from clinfer.nn import random
from clinfer.nn.reductions import softmax
from clinfer.nn.scans import cumulative
from clinfer.nn.sorting import top_k

PENALISED = 64  # the last tokens, which the repetition penalty counts


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int = 40  # 0 keeps all
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        _require("temperature", self.temperature, Real, 0, 1e6)
        _require("top_k", self.top_k, Integral, 0, 2**31)
        _require("top_p", self.top_p, Real, 0, 1)
        _require("min_p", self.min_p, Real, 0, 1)
        _require("repetition_penalty", self.repetition_penalty, Real, 1e-6, 1e6)
        _require("seed", 0 if self.seed is None else self.seed, Integral, 0, 2**64 - 1)

    def candidates(self, vocabulary: int) -> int:
        return min(int(self.top_k) or vocabulary, vocabulary) if self.temperature else 1

    def numbers(self) -> Array:
        """What may change without another build."""
        return np.array([max(self.temperature, 1e-20), self.top_p, self.min_p, self.repetition_penalty], np.float32)


def _require(name: str, given: object, kind: type, least: float, most: float) -> None:
    if not (isinstance(given, kind) and least <= given <= most):  # type: ignore[operator]
        number = "a whole number" if kind is Integral else "a number"
        raise InputError(f"{name} is {given!r}, but must be {number} from {least} to {most}")


def choose(logits: Value, candidates: int, numbers: Value, recent: Value | None, entropy: Value) -> Value:
    """The id that follows logits [1, vocabulary]. `recent` ids are penalised, and `entropy` is a seed and a count."""
    temperature, top_p, min_p, penalty = (narrow(numbers, 0, place, 1) for place in range(4))
    if recent is not None:
        is_match = apply("equal", recent.reshape([recent.size, 1]), iota(logits.size, recent.dtype))
        logits = where(
            build.reduce("max", is_match, [0]), where(logits > 0, logits / penalty, logits * penalty), logits
        )
    best, ids = top_k(logits, candidates, 1, largest=True)
    if candidates == 1:
        return ids
    chances, first = softmax(best, 1), narrow(best, 1, 0, 1)
    is_kept = (cumulative("add", chances, 1, exclusive=True) < top_p) & (apply("exp", best - first) >= min_p)
    # The largest of scores with Gumbel noise is a draw from their softmax.
    noise = -apply("log", -apply("log", random.uniform(best.shape, random.key(entropy, 0, None))))
    scores = where(is_kept | (iota(candidates) < 1), (best - first) / temperature + noise, -math.inf).copy()
    is_chosen = apply("equal", scores, build.reduce("max", scores, [1])) & (scores > -math.inf)
    drawn = build.reduce("max", where(is_chosen, ids, -1), [1])
    return where(drawn < 0, narrow(ids, 1, 0, 1), drawn)
