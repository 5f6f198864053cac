"""POST /v1/completions"""

import codecs
from collections.abc import Iterator
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from clinfer.errors import InputError
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.llm.sampling import Choice
from clinfer.server import limits
from clinfer.server.batching import Update
from clinfer.server.routes.choices import Completing, finish_reason, heading, token_text
from clinfer.server.serving import served
from clinfer.server.wire import Json, whole


class _Body(Completing):
    prompt: str | list[str] | list[int] | list[list[int]]
    max_tokens: int = 16
    echo: bool = False
    logprobs: int | None = None
    best_of: int | None = None
    suffix: Literal[""] = ""

    @property
    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)

    def replies(self, model: LanguageModel) -> list[Reply]:
        if self.best_of not in (None, self.n):
            raise InputError("best_of is supported only if it equals n")
        if len(self.prompts) * self.n > limits.REPLIES_OF_REQUEST:
            raise InputError(f"the prompts times n must be at most {limits.REPLIES_OF_REQUEST}")
        own: Json = {"logprobs": self.logprobs, "prompt_logprobs": self.echo and self.logprobs is not None}
        return [
            model.generate(x, self.max_tokens, **own, **each) for x in self.prompts for each in self.settings(model)
        ]


class _Writer:
    """Of one choice's chunks."""

    def __init__(self, body: _Body, model: LanguageModel, reply: Reply, prompt: Any) -> None:
        self._body, self._model, self._reply = body, model, reply
        self._prompt = prompt if isinstance(prompt, str) else model.detokenize(prompt)
        self._offset, self._decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")

    def choice(self, update: Update) -> Json:
        text, scored = "".join(each["content"] for each in update.deltas), None
        is_echo = self._body.echo and not update.tokens.start
        if self._body.logprobs is not None:
            echoed = [Choice(self._reply.prompt[0]), *self._reply.prompt_logprobs] if is_echo else []
            offsets = list(map(self._place_in_prompt, echoed))
            self._offset = self._offset if update.tokens.start else len(self._prompt)
            made = self._reply.logprobs[update.tokens]
            scored = self._columns(echoed + made) | {"text_offset": offsets + list(map(self._place, made))}
        reason = finish_reason(self._reply) if update.is_last else None
        return {
            "index": update.number,
            "text": self._prompt * is_echo + text,
            "logprobs": scored,
            "finish_reason": reason,
        }

    def _columns(self, choices: list[Choice]) -> Json:
        def likeliest(own: Choice) -> Json | None:
            pairs = reversed([*own.alternatives, (own.token, own.logprob)])  # so that of equal texts the best stays
            return None if own.logprob is None else {token_text(self._model, token): each for token, each in pairs}

        return {
            "tokens": [token_text(self._model, each.token) for each in choices],
            "token_logprobs": [each.logprob for each in choices],
            "top_logprobs": list(map(likeliest, choices)),
        }

    def _place_in_prompt(self, choice: Choice) -> int:
        """The tokenizer may have added a start token and a space."""
        place, text = self._offset, self._decoder.decode(self._model.token_bytes(choice.token))
        self._offset += next((len(x) for x in (text, text.removeprefix(" ")) if self._prompt.startswith(x, place)), 0)
        return place

    def _place(self, choice: Choice) -> int:
        place = self._offset
        self._offset += len(self._decoder.decode(self._model.token_bytes(choice.token)))
        return place


async def answer(request: Request) -> Response:
    body = _Body.of(request)
    own = served(request, body.model)
    job, head = await own.start(request, body.replies), heading("cmpl-", "text_completion", own.name)
    writers = [_Writer(body, own.model, each, body.prompts[n // body.n]) for n, each in enumerate(job.replies)]

    def choices(update: Update) -> Iterator[Json]:
        yield writers[update.number].choice(update)

    if body.stream:
        return await body.chunks(head, job, choices)
    async for _ in job.updates():
        pass
    updates = (Update(n, [{"content": x.message["content"]}], slice(0, None), True) for n, x in enumerate(job.replies))
    return whole(
        head | {"choices": [writers[each.number].choice(each) for each in updates], "usage": body.usage(job.replies)}
    )
