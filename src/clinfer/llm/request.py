"""One sequence of tokens, as the scheduler keeps it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from clinfer.errors import Error
from clinfer.llm.cache import Lease
from clinfer.llm.sampling import Choice, Draw, Sampling

Constraint: TypeAlias = Callable[[Sequence[int]], bytes | None]  # from a reply's tokens to `Draw.allowed`


@dataclass(eq=False)
class Request:
    tokens: list[int]  # the prompt, and then the reply too
    how: Sampling = field(default_factory=Sampling)
    seed: int = 0
    constraint: Constraint | None = None
    scores_prompt: bool = False
    lease: Lease | None = None
    cached: int | None = None  # how much of the prompt was found in the cache
    scores: list[Choice] = field(default_factory=list)  # of the tokens from the second, or else from the reply's first
    is_awaited: bool = False
    is_abandoned: bool = False
    failure: Error | None = None

    def __post_init__(self) -> None:
        self.prompt = self.read = len(self.tokens)  # its length, and how many tokens the reader has

    @property
    def has_news(self) -> bool:
        return len(self.tokens) > self.read or self.failure is not None

    @property
    def pending(self) -> int:
        return len(self.tokens) - (self.lease.length if self.lease else 0)

    @property
    def settled(self) -> list[int]:
        """The tokens that need no draw, so that a cached prefix of them will do."""
        return self.tokens[: 1 + len(self.scores)] if self.scores_prompt else self.tokens

    def draws(self, end: int) -> list[Draw]:
        """For a step that computes the tokens up to `end`."""
        given = self.tokens[1 + len(self.scores) : end + 1] if self.scores_prompt else []
        draws = [Draw(Sampling(logprobs=self.how.logprobs), given=token) for token in given]
        if end == len(self.tokens):
            allowed = self.constraint(self.tokens[self.prompt :]) if self.constraint else None
            draws.append(Draw(self.how, self.seed, self.tokens, end - self.prompt, allowed))
        return draws

    def take(self, draw: Draw, choice: Choice) -> None:
        if self.how.logprobs is not None:
            self.scores.append(choice)
        if draw.given is None:
            self.tokens.append(choice.token)
