"""POST /v1/chat/completions"""

from collections.abc import Iterator
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from clinfer.errors import InputError
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.server.batching import Update
from clinfer.server.routes.choices import Completing, finish_reason, heading, token_logprobs
from clinfer.server.serving import served
from clinfer.server.wire import Json, effort_variables, whole

_ROLES = "system", "developer", "user", "assistant", "tool"
_UNSUPPORTED = "audio", "function_call"  # of a message


class _Body(Completing):
    messages: list[Json]
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    response_format: Json | None = None
    logprobs: bool = False
    top_logprobs: int = 0
    reasoning_effort: str | None = None
    chat_template_kwargs: Json = {}
    template_kwargs: Json = {}
    modalities: list[Literal["text"]] = []
    verbosity: Literal["medium"] = "medium"
    # These change no result.
    store: bool = False
    prediction: Any = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None
    safety_identifier: Any = None

    def replies(self, model: LanguageModel) -> list[Reply]:
        for place, message in enumerate(self.messages):
            if message.get("role") not in _ROLES:  # a template may make a control token of any other
                raise InputError(f"the role of message {place} must be one of {', '.join(_ROLES)}")
            if key := next(filter(message.get, _UNSUPPORTED), None):
                raise InputError(f"message {place} has {key}, which clinfer does not support")
        if self.top_logprobs and not self.logprobs:
            raise InputError("top_logprobs needs logprobs")
        own: Json = self.model_dump(include={"tools", "tool_choice", "parallel_tool_calls", "response_format"}) | {
            "max_tokens": self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens,
            "template_kwargs": effort_variables(self.reasoning_effort)
            | self.chat_template_kwargs
            | self.template_kwargs,
            "logprobs": self.top_logprobs if self.logprobs else None,
        }
        return [model.chat(self.messages, **own, **each) for each in self.settings(model)]


async def answer(request: Request) -> Response:
    body = _Body.of(request)
    own = served(request, body.model)
    job = await own.start(request, body.replies)

    def logprobs(reply: Reply, tokens: slice) -> Json | None:
        return {"content": token_logprobs(own.model, reply, tokens), "refusal": None} if body.logprobs else None

    def choices(update: Update) -> Iterator[Json]:
        reply, blank = job.replies[update.number], {"index": update.number, "logprobs": None, "finish_reason": None}
        if not update.tokens.start:
            yield blank | {"delta": {"role": "assistant", "content": ""}}
        for place, delta in enumerate(update.deltas or [{}] * body.logprobs):
            yield blank | {"delta": delta, "logprobs": None if place else logprobs(reply, update.tokens)}
        if update.is_last:
            yield blank | {"delta": {}, "finish_reason": finish_reason(reply)}

    if body.stream:
        return await body.chunks(heading("chatcmpl-", "chat.completion.chunk", own.name), job, choices)
    async for _ in job.updates():
        pass
    listed = [
        {"index": n, "message": _message(x), "logprobs": logprobs(x, slice(None)), "finish_reason": finish_reason(x)}
        for n, x in enumerate(job.replies)
    ]
    return whole(
        heading("chatcmpl-", "chat.completion", own.name) | {"choices": listed, "usage": body.usage(job.replies)}
    )


def _message(reply: Reply) -> Json:
    return {key: each for key, each in reply.message.items() if each is not None or key == "content"} | {
        "refusal": None
    }
