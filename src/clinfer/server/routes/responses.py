"""POST /v1/responses. Nothing is stored, so a request brings its whole conversation."""

import itertools
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from clinfer.errors import InputError
from clinfer.llm.chat.parser import Delta
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.server.batching import Job
from clinfer.server.errors import RefusalError
from clinfer.server.routes.choices import StreamOptions, token_logprobs
from clinfer.server.serving import Served, served
from clinfer.server.wire import Generating, Json, Shape, effort_variables, new_id, streamed, whole

_LOGPROBS = "message.output_text.logprobs"
_TEXTS = "input_text", "output_text", "reasoning_text", "summary_text"


class _Tool(Shape):
    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class _Text(Shape):
    format: Json = {"type": "text"}
    verbosity: Literal["medium"] = "medium"


class _Reasoning(Shape):
    effort: str | None = None
    summary: str | None = None  # the reasoning itself is given


class _Body(Generating):
    input: str | list[Json]
    instructions: str | None = None
    max_output_tokens: int | None = None
    tools: list[_Tool] = []
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    include: list[str] = []
    top_logprobs: int = 0
    truncation: Literal["disabled"] = "disabled"
    background: Literal[False] = False
    chat_template_kwargs: Json = {}
    # These change no result.
    store: bool = False
    stream_options: StreamOptions = StreamOptions()
    client_metadata: Any = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None
    safety_identifier: Any = None

    def replies(self, model: LanguageModel) -> list[Reply]:
        messages = [{"role": "system", "content": self.instructions}] if self.instructions else []
        form, choice = self.text.format, self.tool_choice
        reply = model.chat(
            messages
            + _messages([{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input),
            self.max_output_tokens,
            tools=[{"type": "function", "function": each.model_dump(exclude={"type"})} for each in self.tools],
            tool_choice=choice if isinstance(choice, str) else {"type": choice.get("type"), "function": choice},
            parallel_tool_calls=self.parallel_tool_calls,
            response_format={"type": "json_schema", "json_schema": form} if form.get("type") == "json_schema" else form,
            template_kwargs=effort_variables(self.reasoning.effort) | self.chat_template_kwargs,
            logprobs=self.top_logprobs if self.top_logprobs or _LOGPROBS in self.include else None,
            **self.sampling(model),
        )
        return [reply]


def _messages(items: list[Json]) -> list[Json]:
    """In the shapes of chat completions, where the items of one turn of the assistant are one message."""
    found: list[Json] = []

    def extend(key: str, parts: list[Any]) -> None:
        if not found or found[-1]["role"] != "assistant":
            found.append({"role": "assistant"})
        found[-1].setdefault(key, []).extend(parts)

    for place, item in enumerate(items):
        match {"type": "message"} | item:
            case {"type": "message", "role": "assistant", "content": content}:
                extend("content", _parts(content))
            case {"type": "message", "role": "user" | "system" | "developer" as role, "content": content}:
                found.append({"role": role, "content": _parts(content)})
            case {"type": "reasoning"}:
                extend("reasoning", _parts(item.get("content") or item.get("summary") or []))
            case {"type": "function_call", "call_id": str(identity)}:
                extend("tool_calls", [{"id": identity, "function": item}])
            case {"type": "function_call_output", "call_id": str(identity), "output": output}:
                found.append({"role": "tool", "tool_call_id": identity, "content": _parts(output)})
            case _:
                raise InputError(
                    f"input {place} must be a whole message, reasoning, function_call or function_call_output"
                )
    return found


def _parts(content: Any) -> list[Any]:
    listed = content if isinstance(content, list) else [{"type": "text", "text": content}]
    return [
        each | {"type": "text"} if isinstance(each, dict) and each.get("type") in _TEXTS else each for each in listed
    ]


class _Response:
    """It grows with the events that tell of it."""

    def __init__(self, asked: _Body, own: Served, job: Job) -> None:
        self._model, self._job, self._reply = own.model, job, job.replies[0]
        self._items: list[Json] = []
        self._numbers = itertools.count()
        sampling = asked.sampling(own.model)
        echoed = {
            "instructions",
            "max_output_tokens",
            "metadata",
            "parallel_tool_calls",
            "tool_choice",
            "tools",
            "text",
        }
        self.body: Json = asked.model_dump(include=echoed | {"reasoning", "truncation"}) | {
            "id": new_id("resp_"), "object": "response", "created_at": int(time.time()), "model": own.name,
            "status": "in_progress", "output": [], "error": None, "incomplete_details": None, "usage": None,
            "store": False, "temperature": sampling["temperature"], "top_p": sampling.get("top_p"),
        }  # fmt: skip

    async def events(self) -> AsyncIterator[Json]:
        reply, logprobs = self._reply, list[Json]()
        async for update in self._job.updates():
            for kind in ("created", "in_progress") * (not update.tokens.start):
                yield self._event(kind, response=self.body)
            logprobs += token_logprobs(self._model, reply, update.tokens)
            for delta in update.deltas:
                for event in self._added(delta, logprobs):
                    yield event
                logprobs = []
        status = "incomplete" if reply.is_cut else "completed"
        for event in self._closed(status):
            yield event
        usage = {
            "input_tokens": len(reply.prompt),
            "input_tokens_details": {"cached_tokens": reply.cached, "cache_write_tokens": 0},
            "output_tokens": len(reply.ids), "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": len(reply.prompt) + len(reply.ids),
        }  # fmt: skip
        details = {"reason": "max_output_tokens"} if reply.is_cut else None
        self.body |= {"status": status, "output": self._items, "usage": usage, "incomplete_details": details}
        yield self._event(status, response=self.body)

    def failed(self, refusal: RefusalError) -> Json:
        error = {"code": "server_error" if refusal.status == 500 else "invalid_prompt", "message": refusal.message}
        return self._event("failed", response=self.body | {"status": "failed", "error": error})

    def _added(self, delta: Delta, logprobs: list[Json]) -> Iterator[Json]:
        for call in delta.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            yield from self._begun("fc_", type="function_call", call_id=call["id"], name=name, arguments="")
            self._items[-1]["arguments"] = arguments
            yield self._item_event("function_call_arguments.delta", delta=arguments)
            yield self._item_event("function_call_arguments.done", name=name, arguments=arguments)
            yield from self._closed("completed")
            return
        ((key, text),) = delta.items()
        is_answer = key == "content"
        if not self._items or self._items[-1]["type"] != ("message" if is_answer else "reasoning"):
            if is_answer:
                yield from self._begun("msg_", type="message", role="assistant", content=[])
                part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            else:
                yield from self._begun("rs_", type="reasoning", summary=[], content=[])
                part = {"type": "reasoning_text", "text": ""}
            yield self._item_event("content_part.added", content_index=0, part=part)
            self._items[-1]["content"] = [part | ({"logprobs": []} if is_answer else {})]
        (own,) = self._items[-1]["content"]
        own["text"] += text
        own.get("logprobs", []).extend(logprobs)
        scored = {"logprobs": logprobs} if is_answer else {}
        yield self._item_event(f"{own['type']}.delta", content_index=0, delta=text, **scored)

    def _begun(self, prefix: str, **fields: Any) -> Iterator[Json]:
        yield from self._closed("completed")
        self._items.append({"id": new_id(prefix), "status": "in_progress", **fields})
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=dict(self._items[-1]))

    def _closed(self, status: str) -> Iterator[Json]:
        for item in (each for each in self._items[-1:] if each["status"] == "in_progress"):
            for part in item.get("content", ()):
                fields = {key: part[key] for key in ("text", "logprobs") if key in part}
                yield self._item_event(f"{part['type']}.done", content_index=0, **fields)
                yield self._item_event("content_part.done", content_index=0, part=part)
            item["status"] = status
            yield self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _item_event(self, kind: str, **fields: Any) -> Json:
        return self._event(kind, item_id=self._items[-1]["id"], output_index=len(self._items) - 1, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


async def answer(request: Request) -> Response:
    body = _Body.of(request)
    own = served(request, body.model)
    response = _Response(body, own, await own.start(request, body.replies))
    if body.stream:
        return await streamed(response.events(), response.failed)
    async for _ in response.events():
        pass
    return whole(response.body)
