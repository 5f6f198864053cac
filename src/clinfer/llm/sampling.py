"""How a reply's tokens are to be chosen."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

from clinfer.errors import InputError
from clinfer.frontends.checkpoints.checkpoint import Generation

MOST_ALTERNATIVES = 20
_PENALISED = 64  # the last tokens, which the repetition penalty counts
_BARRED = -1e30  # finite, so that a row with nothing else left is not taken for an overflow


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int = 40  # 0 keeps all
    top_p: float = 0.95
    min_p: float = 0.05
    repetition_penalty: float = 1.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None
    logprobs: int | None = None  # how many alternatives to give with each token's log probability

    def __post_init__(self) -> None:
        _require("temperature", self.temperature, Real, 0, 1e6)
        _require("top_k", self.top_k, Integral, 0, 2**31)
        _require("top_p", self.top_p, Real, 0, 1)
        _require("min_p", self.min_p, Real, 0, 1)
        _require("repetition_penalty", self.repetition_penalty, Real, 1e-6, 1e6)
        _require("seed", 0 if self.seed is None else self.seed, Integral, 0, 2**64 - 1)
        _require("presence_penalty", self.presence_penalty, Real, -2, 2)
        _require("frequency_penalty", self.frequency_penalty, Real, -2, 2)
        _require("logprobs", 0 if self.logprobs is None else self.logprobs, Integral, 0, MOST_ALTERNATIVES)
        if self.logit_bias is not None:
            if not isinstance(self.logit_bias, Mapping):
                raise InputError(f"logit_bias must map token ids to numbers, but is {self.logit_bias!r:.40}")
            for token, bias in self.logit_bias.items():
                _require("a token of logit_bias", token, Integral, 0, 2**31)
                _require(f"the logit_bias of {token}", bias, Real, -100, 100)

    def candidates(self, vocabulary: int) -> int:
        return min(int(self.top_k) or vocabulary, vocabulary) if self.temperature else 1


def _require(name: str, given: object, kind: type, least: float, most: float) -> None:
    if not (isinstance(given, kind) and least <= given <= most):  # type: ignore[operator]
        number = "a whole number" if kind is Integral else "a number"
        raise InputError(f"{name} is {given!r:.40}, but must be {number} from {least} to {most}")


class Draw(NamedTuple):
    """One token to choose."""

    how: Sampling
    seed: int = 0
    tokens: Sequence[int] = ()  # all that come before it
    made: int = 0  # how many of those the reply made
    allowed: bytes | None = None  # a bit for each token, the lowest first
    given: int | None = None  # a prompt's own token, which is only scored

    def adjustments(self, generation: Generation) -> dict[int, tuple[float, float]]:
        """For the few tokens that have any: the repetition penalty, and what to add to the logit after it."""
        how, biases = self.how, dict(self.how.logit_bias or {})
        if how.presence_penalty or how.frequency_penalty:
            for token, count in Counter(self.tokens[len(self.tokens) - self.made :]).items():
                biases[token] = biases.get(token, 0) - how.presence_penalty - count * how.frequency_penalty
        if not (biases or generation.suppressed or generation.suppressed_first or how.repetition_penalty != 1):
            return {}
        biases |= dict.fromkeys(generation.suppressed + generation.suppressed_first * (not self.made), _BARRED)
        recent = self.tokens[-_PENALISED:] if how.repetition_penalty != 1 else ()
        penalised = {token: (how.repetition_penalty, biases.get(token, 0)) for token in recent}
        return {token: (1.0, bias) for token, bias in biases.items()} | penalised


class Choice(NamedTuple):
    """A token, or -1 where the logits were not finite. Log probabilities are the model's own, before any setting."""

    token: int
    logprob: float | None = None
    alternatives: Sequence[tuple[int, float]] = ()  # the likeliest tokens and theirs
