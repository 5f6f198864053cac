"""Messages as OpenAI's clients send them, checked and in the form that chat templates expect."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from clinfer.errors import InputError

Message: TypeAlias = Mapping[str, Any]


def normalized(messages: object) -> list[dict[str, Any]]:
    """Content is a string, arguments are a dict, and the instructions at the start are one system message."""
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError("messages must be a list like [{'role': 'user', 'content': 'Hello'}], and not empty")
    found: list[dict[str, Any]] = []
    names: dict[str, str] = {}  # of the tools, by the ids of their calls
    for place, given in enumerate(messages):
        if not isinstance(given, Mapping) or not (isinstance(given.get("role"), str) and given["role"].isidentifier()):
            raise InputError(f"message {place} must be a dict with a word as its 'role': {given!r:.80}")
        message = {key: each for key, each in given.items() if each is not None}
        role = message["role"] = "system" if given["role"] == "developer" else given["role"]
        message["content"] = _text(message.get("content", "" if role == "assistant" else None), place)
        if calls := message.pop("tool_calls", None):
            message["tool_calls"] = [_call(each, place) for each in (calls if isinstance(calls, list) else [None])]
            names |= {each["id"]: each["function"]["name"] for each in message["tool_calls"] if "id" in each}
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            message["reasoning_content"] = _text(reasoning, place)
            if not (calls and message["content"]):  # gpt-oss's template takes that content for the reasoning
                message.setdefault("thinking", message["reasoning_content"])
        if role == "tool" and (name := names.get(str(message.get("tool_call_id")))):
            message.setdefault("name", name)
        if role == "system" and [each["role"] for each in found[:2]] == ["system"]:
            found[0]["content"] += "\n\n" + message["content"]
        else:
            found.append(message)
    return found


def _text(content: object, place: int) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise InputError(f"message {place} must have a string or a list of parts as its 'content': {content!r:.80}")
    texts = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case {"type": str(kind)} if kind != "text":
                raise InputError(f"message {place} has a part of type {kind!r:.40}, but clinfer takes only text")
            case _:
                raise InputError(f"message {place} has a part that is not like {{'type': 'text', 'text': 'Hello'}}")
    return "\n".join(texts)


def _call(call: object, place: int) -> dict[str, Any]:
    match call:
        case {"function": {"name": str(name), **function}, **others} if isinstance(others.get("id", ""), str):
            arguments = function.get("arguments") or {}
        case _:
            raise InputError(f"message {place} has a tool call without a 'function' that has a 'name': {call!r:.80}")
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, Mapping):
        raise InputError(f"message {place} calls {name!r:.40} with arguments that are not a JSON object")
    kept = {"id": others["id"]} if "id" in others else {}
    return {**kept, "type": "function", "function": {"name": name, "arguments": dict(arguments)}}
