"""What OpenAI's two kinds of completions share."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

from pydantic import Field
from starlette.responses import Response

from clinfer.errors import InputError
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.llm.sampling import Choice
from clinfer.server import limits
from clinfer.server.batching import Job, Update
from clinfer.server.wire import Generating, Json, Shape, Stop, Stops, new_id, streamed


class StreamOptions(Shape):
    include_usage: bool = False
    include_obfuscation: bool = False


class Completing(Generating):
    n: int = Field(1, ge=1, le=limits.CHOICES)
    seed: int | None = None
    stop: Stop | Stops | None = None
    presence_penalty: float = 0
    frequency_penalty: float = 0
    logit_bias: dict[str, float] = Field({}, max_length=limits.BIASES)
    stream_options: StreamOptions = StreamOptions()

    def settings(self, model: LanguageModel) -> list[Json]:
        """For each of the n choices."""
        if not all(each.isdecimal() and len(each) < 11 for each in self.logit_bias):
            raise InputError("the keys of logit_bias must be token ids")
        own = self.model_dump(include={"stop", "presence_penalty", "frequency_penalty"})
        own |= self.sampling(model) | {"logit_bias": {int(token): each for token, each in self.logit_bias.items()}}
        return [own | {"seed": None if self.seed is None else (self.seed + n) % 2**64} for n in range(self.n)]

    def usage(self, replies: Sequence[Reply]) -> Json:
        """A prompt counts once, however many choices it has."""
        prompt, made = sum(len(each.prompt) for each in replies[:: self.n]), sum(len(each.ids) for each in replies)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": made,
            "total_tokens": prompt + made,
            "prompt_tokens_details": {"cached_tokens": sum(each.cached for each in replies[:: self.n])},
            "completion_tokens_details": {"reasoning_tokens": sum(each.reasoning_tokens for each in replies)},
        }

    async def chunks(self, head: Json, job: Job, choices: Callable[[Update], Iterable[Json]]) -> Response:
        has_usage = self.stream_options.include_usage

        async def events() -> AsyncIterator[Json]:
            async for update in job.updates():
                for choice in choices(update):
                    yield {**head, "choices": [choice], **({"usage": None} if has_usage else {})}
            if has_usage:
                yield {**head, "choices": [], "usage": self.usage(job.replies)}

        return await streamed(events(), lambda refusal: refusal.body(is_anthropic=False), "data: [DONE]\n\n")


def heading(prefix: str, kind: str, model: str) -> Json:
    return {"id": new_id(prefix), "object": kind, "created": int(time.time()), "model": model}


def finish_reason(reply: Reply) -> str:
    return "length" if reply.is_cut else "tool_calls" if reply.message["tool_calls"] else "stop"


def token_text(model: LanguageModel, token: int) -> str:
    """Part of a character is spelled as its bytes."""
    data = model.token_bytes(token)
    text = data.decode(errors="replace")
    return text if text.encode() == data else "bytes:" + "".join(f"\\x{each:02x}" for each in data)


def token_logprobs(model: LanguageModel, reply: Reply, tokens: slice = slice(None)) -> list[Json]:
    """The token that ends a reply is no part of it."""

    def entry(token: int, logprob: Any) -> Json:
        return {"token": token_text(model, token), "logprob": logprob, "bytes": list(model.token_bytes(token))}

    choices: list[Choice] = reply.logprobs[: len(reply.ids) - reply.has_end_token][tokens]
    return [entry(x.token, x.logprob) | {"top_logprobs": [entry(*each) for each in x.alternatives]} for x in choices]
