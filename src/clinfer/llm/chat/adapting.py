"""Makes up for what a chat template leaves out, so that no tool, call, result or instruction is silently dropped."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from clinfer.errors import Error
from clinfer.llm.chat.syntaxes import Calls

Messages = list[dict[str, Any]]
Tools = Sequence[Mapping[str, Any]]

_MARK = "mark7391"  # which a template has shown if it is in the prompt
_USER = {"role": "user", "content": "?"}


class Adapter:
    def __init__(self, render: Callable[[Messages, Tools], str], syntax: Calls) -> None:
        self._render, self._syntax = render, syntax

    def adapted(self, messages: Messages, tools: Tools) -> Messages:
        """What it is given must be shielded already, since the markup that it adds may hold control tokens."""
        if tools and not self.shows_tools:
            system = [messages[0]["content"]] if messages[0]["role"] == "system" else []
            instructions = "\n\n".join([*system, self._instructions(tools)])
            messages = [{"role": "system", "content": instructions}, *messages[len(system) :]]
        found: Messages = []
        for message in messages:
            if "tool_calls" in message and not self._shows_calls:
                calls = self._syntax.spell(each["function"] for each in message["tool_calls"])
                message = {key: each for key, each in message.items() if key != "tool_calls"}
                message["content"] = f"{message['content']}\n{calls}".lstrip("\n")
            elif message["role"] == "tool" and not self._shows_results:
                message = _said(f"<tool_response>\n{message['content']}\n</tool_response>")
            elif message["role"] == "system" and not (self._shows_later_system if found else self._shows_system):
                message = _said(message["content"])
            if found and found[-1]["role"] == message["role"] == "user" and "is_adapted" in found[-1] | message:
                message = _said(f"{found.pop()['content']}\n\n{message['content']}")
            found.append(message)
        return [{key: each for key, each in message.items() if key != "is_adapted"} for message in found]

    @cached_property
    def shows_tools(self) -> bool:
        return self._shows([_USER], [_tool(_MARK)])

    @cached_property
    def _shows_calls(self) -> bool:
        return self._shows([_USER, _calling(_MARK), _result("!")], [_tool("!")])

    @cached_property
    def _shows_results(self) -> bool:
        calling = _calling("!") if self._shows_calls else {"role": "assistant", "content": "!"}
        messages = [_USER, calling, _result(_MARK)]
        if not self._shows(messages, [_tool("!")]):
            return False
        # A template that knows nothing of tools prints any role, even one that its model has never seen.
        return self.shows_tools or self._shows_calls

    @cached_property
    def _shows_system(self) -> bool:
        """Mistral Nemo's loses it after a tool's result."""
        start = [{"role": "system", "content": _MARK}, _USER]
        with_result = [*start, _calling("!"), _result("!")]
        is_adapted = not (self._shows_calls and self._shows_results)
        return self._shows(start, []) and (is_adapted or self._shows(with_result, [_tool("!")]))

    @cached_property
    def _shows_later_system(self) -> bool:
        earlier = _USER, {"role": "assistant", "content": "!"}
        return self._shows([*earlier, {"role": "system", "content": _MARK}, _USER], [])

    def _shows(self, messages: Messages, tools: Tools) -> bool:
        try:
            return _MARK in self._render(messages, tools)
        except Error:
            return False

    def _instructions(self, tools: Tools) -> str:
        listed = "\n".join(json.dumps(each["function"], ensure_ascii=False) for each in tools)
        example = self._syntax.spell([{"name": "tool_name", "arguments": {"parameter": "value"}}])
        return f"You can use these tools:\n{listed}\n\nTo use one, write:\n{example}"


def _said(content: str) -> dict[str, Any]:
    return {"role": "user", "content": content, "is_adapted": True}


def _tool(description: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "?"}}, "required": ["x"]}
    return {"type": "function", "function": {"name": "f", "description": description, "parameters": parameters}}


def _calling(argument: str) -> dict[str, Any]:
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "f", "arguments": {"x": argument}}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _result(content: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": "abcdefghi", "name": "f", "content": content}
