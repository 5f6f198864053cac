"""What a language model says, as it says it."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

from clinfer.llm.chat.parser import Delta, Parser
from clinfer.llm.chat.regions import Layout
from clinfer.llm.sampling import Choice
from clinfer.llm.stream import Stream
from clinfer.llm.text.streaming import Stops
from clinfer.llm.text.tokenizer import Tokenizer

Ending: TypeAlias = Literal["model", "stop", "max_tokens", "context"]


class Reply(Iterator[str]):
    """Yields the answer's text, computing it only as it is asked for.

    `prompt` and `ids` are the tokens read and made so far. After the last text, `ending` says why there is no more.
    """

    def __init__(
        self, stream: Stream, tokenizer: Tokenizer, max_tokens: int | None, stops: Sequence[str],
        parser: Parser | None = None, *, starts_text: bool = False, has_one_call: bool = False,
    ) -> None:  # fmt: skip
        self.stream, self._tokenizer, self._max_tokens = stream, tokenizer, max_tokens
        self.prompt = stream.request.tokens[: stream.request.prompt]
        self.ids: list[int] = []
        self.ending: Ending | None = None
        self.reasoning_tokens = 0
        self._stops, self._parser = Stops(stops), parser or Parser(Layout(), {})
        self._drops_space, self._has_one_call = starts_text and tokenizer.prefixes_space, has_one_call
        self._parts: dict[str, list[Any]] = {"content": [], "reasoning_content": [], "tool_calls": []}
        self._unread: deque[Delta] = deque()
        self.is_over = False

    def __next__(self) -> str:
        for delta in self.deltas():
            if "content" in delta:
                return str(delta["content"])
        raise StopIteration

    def deltas(self) -> Iterator[Delta]:
        """The reasoning and the tool calls too, as in OpenAI's chunks. A call comes whole."""
        while self._unread or not self.is_over:
            if self._unread:
                yield self._unread.popleft()
            else:
                self._unread += self.advance()

    @property
    def message(self) -> dict[str, Any]:
        """What has been computed so far, in the form that `chat` takes back."""
        content, reasoning, calls = self._parts.values()
        return {
            "role": "assistant",
            "content": "".join(content) or (None if calls else ""),
            "reasoning_content": "".join(reasoning) or None,
            "tool_calls": list(calls) or None,
        }

    @property
    def logprobs(self) -> list[Choice]:
        """For each of `ids`, if they were asked for."""
        first = (len(self.prompt) - 1) * self.stream.request.scores_prompt
        return self.stream.request.scores[first : first + len(self.ids)]

    @property
    def prompt_logprobs(self) -> list[Choice]:
        """For each of the prompt's tokens after the first, if they were asked for, once the reply has begun."""
        return self.stream.request.scores[: (len(self.prompt) - 1) * self.stream.request.scores_prompt]

    @property
    def cached(self) -> int:
        """How many of the prompt's tokens were found in the cache."""
        return self.stream.request.cached or 0

    @property
    def stop(self) -> str | None:
        """The stop string that ended it."""
        return self._stops.found

    @property
    def is_cut(self) -> bool:
        return self.ending in ("max_tokens", "context")

    @property
    def has_end_token(self) -> bool:
        return bool(self.ids) and self.ids[-1] in self._tokenizer.vocabulary.ends

    def close(self) -> None:
        """Frees its place in the cache, which otherwise happens at its end or when it is collected."""
        self.is_over = True
        self.stream.close()

    def advance(self) -> list[Delta]:
        """Reads one token."""
        try:
            deltas = self._read()
        except BaseException:
            self.close()
            raise
        for place, delta in enumerate(deltas):
            ((key, part),) = delta.items()
            if key != "tool_calls":
                self._parts[key].append(part)
                continue
            deltas[place] = {key: [{"index": len(self._parts[key]), **part[0]}]}
            self._parts[key] += part
            if self._has_one_call:
                self.ending = "model"
                del deltas[place + 1 :]
        if self.ending:
            self.close()
        return deltas

    def _read(self) -> list[Delta]:
        tokenizer = self._tokenizer
        if self._max_tokens == 0:
            if self.stream.request.scores_prompt:
                next(self.stream)
            return self._end("max_tokens")
        if (token := next(self.stream, None)) is None:
            return self._end("context")
        self.ids.append(token)
        self.reasoning_tokens += self._parser.role == "reasoning_content"
        if token in tokenizer.vocabulary.ends:
            return self._end("model", tokenizer.text_of(token))
        piece = tokenizer.piece(token).removeprefix(b" " if self._drops_space and len(self.ids) == 1 else b"")
        deltas = self._parser.feed(self._stops.feed(tokenizer.text_of(token) if token in tokenizer.controls else piece))
        if self._stops.found:
            return deltas + self._end("stop")
        return deltas + self._end("max_tokens") if len(self.ids) == self._max_tokens else deltas

    def _end(self, ending: Ending, end: str | None = None) -> list[Delta]:
        self.ending = ending
        return self._parser.feed(self._stops.held) + self._parser.finish(end)
