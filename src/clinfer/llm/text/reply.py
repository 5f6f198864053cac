"""What a language model says, as it says it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

from clinfer.llm.text.streaming import stream_text
from clinfer.llm.text.tokenizer import Tokenizer


class Reply(Iterator[str]):
    """Yields text, computing it only as it is asked for.

    `prompt` and `ids` are the tokens read and made so far. After the last text, `ending` says why there is no more.
    """

    def __init__(
        self,
        prompt: list[int],
        tokens: Iterator[int],
        tokenizer: Tokenizer,
        max_tokens: int | None,
        stops: Sequence[str],
        *,
        starts_text: bool,
    ) -> None:
        self.prompt = prompt
        self.ids: list[int] = []
        self.ending: Literal["model", "stop", "max_tokens", "context"] | None = None
        self._texts = self._stream(self._pieces(tokens, tokenizer, max_tokens, stops, starts_text), stops)

    def __next__(self) -> str:
        return next(self._texts)

    def _stream(self, pieces: Iterator[bytes | str], stops: Sequence[str]) -> Iterator[str]:
        yield from stream_text(pieces, stops)
        self.ending = self.ending or "stop"

    def _pieces(
        self,
        tokens: Iterator[int],
        tokenizer: Tokenizer,
        max_tokens: int | None,
        stops: Sequence[str],
        starts_text: bool,
    ) -> Iterator[bytes | str]:
        for token in itertools.islice(tokens, max_tokens):
            self.ids.append(token)
            if token in tokenizer.vocabulary.ends:
                self.ending = "model"
                return
            if token in tokenizer.controls and any(tokenizer.text_of(token) in stop for stop in stops):
                yield tokenizer.text_of(token)
            is_prefixed = starts_text and tokenizer.prefixes_space and len(self.ids) == 1
            yield tokenizer.piece(token).removeprefix(b" " if is_prefixed else b"")
        self.ending = "max_tokens" if len(self.ids) == max_tokens else "context"
