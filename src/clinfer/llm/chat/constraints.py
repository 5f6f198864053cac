"""Which tokens may come next. llguidance works that out from a grammar, and the device applies the mask."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

from clinfer.errors import InputError, ModelError
from clinfer.llm.request import Constraint
from clinfer.llm.text.merging import require_library
from clinfer.llm.text.tokenizer import Tokenizer

_MOST_DECIMALS = 24  # more than a float64 holds
_LONG_FRACTION = re.compile(rb"\.\d{%d,}\Z" % _MOST_DECIMALS)


class Lexicon:
    """A vocabulary as llguidance takes it."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, markers: Collection[int]) -> None:
        self._tokenizer, ends = tokenizer, sorted(tokenizer.vocabulary.ends)
        if not ends:
            raise ModelError(f"'{tokenizer.vocabulary.name}' has no token that ends a reply, which a grammar needs")
        pieces = list(map(tokenizer.piece, range(len(tokenizer))))
        self._specials = {*markers, *ends, *(token for token, piece in enumerate(pieces) if not piece)}
        self.tokens = [b"<%d>" % token if token in self._specials else piece for token, piece in enumerate(pieces)]
        self.special_token_ids, self.eos_token_id = sorted(self._specials), ends[0]
        self._bytes = {piece[0]: token for token, piece in enumerate(self.tokens) if len(piece) == 1}
        llguidance = require_library("llguidance")
        self._library = llguidance.LLTokenizer(llguidance.TokenizerWrapper(self), eos_token=ends)

    def __call__(self, text: bytes) -> list[int]:
        """The usual tokens of a text that a grammar forces."""
        ids = self._tokenizer.merge(text.decode())
        is_exact = self._specials.isdisjoint(ids) and b"".join(self.tokens[each] for each in ids) == text
        return ids if is_exact else [self._bytes[each] for each in text if each in self._bytes]

    def constraint(self, grammar: str) -> Constraint:
        llguidance = require_library("llguidance")
        limits = llguidance.LLParserLimits(verbose_errors=False)  # or else an error would quote the reply
        matcher, taken = llguidance.LLMatcher(self._library, grammar, log_level=0, limits=limits), 0

        def allowed(made: Sequence[int]) -> bytes:
            nonlocal taken
            if not matcher.is_stopped():
                new, taken = made[taken:], len(made)
                matcher.consume_tokens(list(new))
            mask: bytes = matcher.compute_bitmask()
            if matcher.is_error():
                raise InputError(f"the reply cannot be held to its schema: {matcher.get_error().splitlines()[0]:.300}")
            tail = b"".join(self.tokens[each] for each in made[-_MOST_DECIMALS - 1 :] if each < len(self.tokens))
            return self._ending_number(mask) if _LONG_FRACTION.search(tail) else mask

        allowed([])
        return allowed

    def _ending_number(self, mask: bytes) -> bytes:
        """A small model can add decimals for ever. They stay where any text may follow, or nothing else."""
        others = int.from_bytes(mask, "little") & ~self._digits
        is_text = others >> self._bytes.get(ord("x"), len(self.tokens)) & 1
        return mask if is_text or not others else others.to_bytes(len(mask), "little")

    @cached_property
    def _digits(self) -> int:
        return sum(1 << token for token, piece in enumerate(self.tokens) if piece.isdigit())


def limiting_reasoning(
    inner: Constraint | None, tokenizer: Tokenizer, budget: int, opening: str, closing: str
) -> Constraint:
    """Closes reasoning that goes on after so many tokens. `opening` is empty if the prompt has opened it."""
    forced, first, is_over = tokenizer.encode_bare(closing), None, False

    def allowed(made: Sequence[int]) -> bytes | None:
        nonlocal first, is_over
        mask = inner(made) if inner else None
        if is_over or len(made) < budget:
            return mask
        if first is None:
            text = tokenizer.decode(made)
            is_over = opening not in text or closing in text
            if is_over or text.endswith("\ufffd"):  # within a character
                return mask
            first = len(made)
        if len(made) >= first + len(forced):
            return mask
        return (1 << forced[len(made) - first]).to_bytes(len(tokenizer) // 8 + 1, "little")

    return allowed
