"""POST /v1/messages, which is Anthropic's."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from clinfer.errors import InputError
from clinfer.llm.chat.parser import Delta
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.server.batching import Job
from clinfer.server.serving import served
from clinfer.server.wire import Generating, Json, Shape, Stops, effort_variables, new_id, streamed, whole

_STOP_REASONS = {"max_tokens": "max_tokens", "context": "model_context_window_exceeded", "stop": "stop_sequence"}


class _Turn(Shape):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]


class _Tool(Shape):
    type: Literal["custom"] = "custom"
    name: str
    description: str | None = None
    input_schema: Json
    input_examples: list[Json] = []
    strict: bool = False
    cache_control: Any = None
    eager_input_streaming: Any = None

    def function(self) -> Json:
        examples = (f"For example: {json.dumps(each, ensure_ascii=False)}" for each in self.input_examples)
        description = "\n".join(filter(None, [self.description, *examples]))
        own = {"name": self.name, "description": description, "parameters": self.input_schema, "strict": self.strict}
        return {"type": "function", "function": own}


class _ToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False


class _Thinking(Shape):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: int | None = None
    display: Literal["summarized", "omitted"] = "summarized"


class _Format(Shape):
    type: Literal["json_schema"]
    definition: Json = Field(alias="schema")


class _Output(Shape):
    format: _Format | None = None
    effort: str | None = None


class _Prompt(Generating):
    messages: list[_Turn]
    system: str | list[Json] = ""
    tools: list[_Tool] = []
    tool_choice: _ToolChoice = _ToolChoice(type="auto")
    thinking: _Thinking = _Thinking(type="disabled")
    output_config: _Output = _Output()
    cache_control: Any = None

    def reply(self, model: LanguageModel, **settings: Any) -> Reply:
        messages = [{"role": "system", "content": self.system}] if self.system else []
        choice, output = self.tool_choice, self.output_config
        schema = output.format.model_dump(by_alias=True) if output.format else None
        chosen: Any = {"any": "required", "tool": {"type": "function", "function": {"name": choice.name}}}
        return model.chat(
            messages + [each for turn in self.messages for each in _messages(turn)],
            tools=[each.function() for each in self.tools],
            tool_choice=chosen.get(choice.type, choice.type),
            parallel_tool_calls=not choice.disable_parallel_tool_use,
            response_format={"type": "json_schema", "json_schema": schema} if schema else None,
            template_kwargs=effort_variables(output.effort) | {"enable_thinking": self.thinking.type != "disabled"},
            max_reasoning_tokens=self.thinking.budget_tokens,
            **self.sampling(model) | settings,
        )


class _Body(_Prompt):
    max_tokens: int = Field(ge=0)
    stop_sequences: Stops = []


def _messages(turn: _Turn) -> Iterator[Json]:
    """In OpenAI's shapes."""
    if isinstance(turn.content, str):
        yield {"role": turn.role, "content": turn.content}
        return
    parts, calls, thoughts, has_results = [], [], [], False
    for block in turn.content:
        match turn.role, block:
            case "assistant", {"type": "thinking", "thinking": str(thought)}:
                thoughts.append(thought)
            case "assistant", {"type": "tool_use", "id": str(identity), "name": str(name), "input": dict(arguments)}:
                calls.append({"id": identity, "function": {"name": name, "arguments": arguments}})
            case "user", {"type": "tool_result", "tool_use_id": str(identity)}:
                result, has_results = block.get("content") or [], True
                listed = result if isinstance(result, list) else [{"type": "text", "text": result}]
                flag = [{"type": "text", "text": "The tool failed."}] * bool(block.get("is_error"))
                yield {"role": "tool", "tool_call_id": identity, "content": flag + listed}
            case _, {"type": "thinking" | "tool_use" | "tool_result" as kind}:
                raise InputError(f"a {kind} block is incomplete, or in a message of the wrong role")
            case _:
                parts.append(block)
    if parts or not has_results:
        yield {
            "role": turn.role,
            "content": parts,
            "tool_calls": calls,
            "reasoning_content": "\n".join(thoughts) or None,
        }


class _Message:
    """It grows with the events that tell of it."""

    def __init__(self, job: Job, model: str, *, shows_thinking: bool) -> None:
        self._job, self._reply, self._shows_thinking = job, job.replies[0], shows_thinking
        self._blocks: list[Json] = []
        self.body: Json = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model, "content": []}

    async def events(self) -> AsyncIterator[Json]:
        reply, ending = self._reply, dict.fromkeys(["stop_reason", "stop_sequence"])
        async for update in self._job.updates():
            if not update.tokens.start:
                yield {"type": "message_start", "message": self.body | ending | {"usage": self._usage(0)}}
            for event in (each for delta in update.deltas for each in self._added(delta)):
                yield event
        if self._blocks:
            yield self._event("stop")
        usual = "tool_use" if reply.message["tool_calls"] else "end_turn"
        ending = {"stop_reason": _STOP_REASONS.get(str(reply.ending), usual), "stop_sequence": reply.stop}
        self.body |= ending | {"content": self._blocks, "usage": self._usage(len(reply.ids))}
        yield {"type": "message_delta", "delta": ending, "usage": self.body["usage"]}
        yield {"type": "message_stop"}

    def _added(self, delta: Delta) -> Iterator[Json]:
        for call in delta.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            yield from self._begun({"type": "tool_use", "id": call["id"], "name": name, "input": {}})
            self._blocks[-1]["input"] = json.loads(arguments)
            yield self._event("delta", delta={"type": "input_json_delta", "partial_json": arguments})
        kind = "text" if "content" in delta else "thinking"
        if text := delta.get("content") or (self._shows_thinking and delta.get("reasoning_content")):
            if not self._blocks or self._blocks[-1]["type"] != kind:
                yield from self._begun({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
            self._blocks[-1][kind] += text
            yield self._event("delta", delta={"type": f"{kind}_delta", kind: text})

    def _begun(self, block: Json) -> Iterator[Json]:
        if self._blocks:
            yield self._event("stop")
        self._blocks.append(dict(block))
        yield self._event("start", content_block=block)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"content_block_{kind}", "index": len(self._blocks) - 1, **fields}

    def _usage(self, made: int) -> Json:
        cached = self._reply.cached
        read = {"input_tokens": len(self._reply.prompt) - cached, "cache_read_input_tokens": cached}
        return read | {"cache_creation_input_tokens": 0, "output_tokens": made}


async def answer(request: Request) -> Response:
    body = _Body.of(request)
    own = served(request, body.model)
    job = await own.start(
        request, lambda model: [body.reply(model, max_tokens=body.max_tokens, stop=body.stop_sequences)]
    )
    message = _Message(
        job, own.name, shows_thinking=body.thinking.type != "disabled" and body.thinking.display != "omitted"
    )
    if body.stream:
        return await streamed(message.events(), lambda refusal: refusal.body(is_anthropic=True))
    async for _ in message.events():
        pass
    return whole(message.body)


async def count_tokens(request: Request) -> Response:
    body = _Prompt.of(request)
    return whole({"input_tokens": len((await served(request, body.model).prepare(body.reply)).prompt)})
