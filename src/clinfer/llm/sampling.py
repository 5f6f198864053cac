"""Choosing the next token on the device. The filters come in llama.cpp's order, with the temperature last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from clinfer.errors import InputError
from clinfer.frontends.checkpoints.checkpoint import Generation
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32, UINT64, Array
from clinfer.ir.value import Value, apply, constant, iota, placeholder, where
from clinfer.ir.views import narrow
from clinfer.nn import random
from clinfer.nn.reductions import softmax
from clinfer.nn.scans import cumulative
from clinfer.nn.sorting import top_k

_PENALISED = 64  # the last tokens, which the repetition penalty counts
_LEAST_CANDIDATES = 64  # so that the usual values of top_k share a plan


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


def _require(name: str, given: object, kind: type, least: float, most: float) -> None:
    if not (isinstance(given, kind) and least <= given <= most):  # type: ignore[operator]
        number = "a whole number" if kind is Integral else "a number"
        raise InputError(f"{name} is {given!r}, but must be {number} from {least} to {most}")


class Draw(NamedTuple):
    """One token to choose."""

    how: Sampling
    seed: int
    tokens: Sequence[int]  # all that come before it
    made: int  # how many of those the reply made


class Needs(NamedTuple):
    """What some draws need of a plan. Everything else about them may change without another build."""

    candidates: int
    is_penalised: bool
    is_first_special: bool

    @classmethod
    def of(cls, draws: Sequence[Draw], vocabulary: int, generation: Generation) -> "Needs":
        most = max(each.how.candidates(vocabulary) for each in draws)
        candidates = 1 if most == 1 else min(max(1 << (most - 1).bit_length(), _LEAST_CANDIDATES), vocabulary)
        is_penalised = any(each.how.repetition_penalty != 1 for each in draws)
        return cls(candidates, is_penalised, bool(generation.suppressed_first))


def pack(draws: Sequence[Draw], needs: Needs, vocabulary: int) -> dict[str, Array]:
    """The residents that `choose` reads."""
    found = {}
    if needs != (1, False, False):
        numbers = [
            (max(x.temperature, 1e-20), x.top_p, x.min_p, x.repetition_penalty, x.candidates(vocabulary), not made)
            for x, _, _, made in draws
        ]
        found["numbers"] = np.array(numbers, FLOAT32)
    if needs.is_penalised:
        found["recent"] = np.array([np.resize(each.tokens[-_PENALISED:], _PENALISED) for each in draws], INT32)
    if needs.candidates > 1:
        found["entropy"] = np.array([[each.seed for each in draws], [each.made for each in draws]], UINT64)
    return found


def choose(logits: Value, needs: Needs, generation: Generation) -> Value:
    """The id that follows each row of logits, or -1 where they are not finite."""
    (rows, vocabulary), numbers = logits.shape, placeholder("numbers", [logits.shape[0], 6], FLOAT32)
    temperature, top_p, min_p, penalty, own_k, is_first = (narrow(numbers, 1, place, 1) for place in range(6))
    if needs.is_penalised:
        is_match = apply("equal", placeholder("recent", [rows, _PENALISED, 1], INT32), iota(vocabulary, INT32))
        is_recent = build.reduce("max", is_match, [1]).reshape(logits.shape)
        logits = where(is_recent, where(logits > 0, logits / penalty, logits * penalty), logits)
    if generation.suppressed:
        logits = where(constant(np.isin(range(int(vocabulary)), generation.suppressed)), -math.inf, logits)
    if needs.is_first_special:
        is_barred = constant(np.isin(range(int(vocabulary)), generation.suppressed_first)) & (is_first > 0)
        logits = where(is_barred, -math.inf, logits)
    best, ids = top_k(logits, needs.candidates, 1, largest=True)
    first, chosen = narrow(best, 1, 0, 1), narrow(ids, 1, 0, 1)
    if needs.candidates > 1:
        ranks = iota(needs.candidates, INT32).cast(FLOAT32)
        best = where(ranks < own_k, best, -math.inf)
        is_likely = cumulative("add", softmax(best, 1), 1, exclusive=True) < top_p
        is_kept = (is_likely & (apply("exp", best - first) >= min_p)) | (ranks < 1)
        drawn = _drawn(where(is_kept, (best - first) / temperature, -math.inf), ids)
        chosen = where(drawn < 0, chosen, drawn)
    return where(apply("abs", first) < math.inf, chosen, -1)  # a NaN counts as the largest


def _drawn(scores: Value, ids: Value) -> Value:
    """The largest of scores with Gumbel noise is a draw from their softmax. A row's noise is the same in any batch."""
    rows, candidates = scores.shape
    key = random.key(placeholder("entropy", [2, rows, 1], UINT64), 0, None)
    noisy = (scores - apply("log", -apply("log", random.uniform([candidates], key)))).copy()
    is_chosen = apply("equal", noisy, build.reduce("max", noisy, [1])) & (noisy > -math.inf)
    return build.reduce("max", where(is_chosen, ids, -1), [1])
