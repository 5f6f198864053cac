"""What a caller asks of an answer, in OpenAI's shapes: the tools that it may call, and the schema that it must fit."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from clinfer.errors import InputError

Schema: TypeAlias = Mapping[str, Any]

MOST_SCHEMA_BYTES = 2**20  # for all tools together, and again for the answer
MOST_DEPTH = 64
_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)


@dataclass(frozen=True)
class Ask:
    tools: Sequence[Mapping[str, Any]]  # as templates take them
    parameters: Mapping[str, Schema]  # of the tools that may be called
    needs_call: bool
    is_strict: bool  # calls must fit their schemas, if there are any
    schema: Schema | None

    @property
    def is_constrained(self) -> bool:
        return self.needs_call or self.is_strict or self.schema is not None


def ask(tools: Any, tool_choice: Any, response_format: Any) -> Ask:
    if not isinstance(tools, list | tuple | None):
        raise InputError(f"tools must be a list, not {type(tools).__name__}")
    functions = {each["name"]: each for each in map(_function, _plain("tools", tools or []))}
    if len(functions) < len(tools or []):
        raise InputError("two tools have the same name")
    match tool_choice:
        case None | "auto" | "required":
            names = list(functions)
        case "none":
            names, functions = [], {}
        case {"type": "function", "function": {"name": str(name)}} if name in functions:
            names = [name]
        case _:
            raise InputError(f"tool_choice must be none, auto, required or one of the tools: {tool_choice!r:.80}")
    if tool_choice == "required" and not names:
        raise InputError("tool_choice is required, but there are no tools")
    is_strict = any([each.pop("strict", False) for each in functions.values()])  # noqa: C419 - every one is popped
    return Ask(
        [{"type": "function", "function": each} for each in functions.values()],
        {name: functions[name]["parameters"] for name in names},
        tool_choice not in (None, "auto", "none"), is_strict, _schema(_plain("response_format", response_format)),
    )  # fmt: skip


def _function(tool: object) -> dict[str, Any]:
    match tool:
        case {"type": "function", "function": {"name": str(name)} as given} if _NAME.fullmatch(name):
            function = {"name": name, "description": "", "parameters": {"type": "object", "properties": {}}}
            function |= {key: each for key, each in given.items() if each is not None}
            if isinstance(function["parameters"], dict) and isinstance(function["description"], str):
                return function
    raise InputError(
        "a tool must be like {'type': 'function', 'function': {'name': 'letters_digits', 'description': '...', "
        f"'parameters': schema}}}}, but is {tool!r:.120}"
    )


def _schema(response_format: object) -> Schema | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object", **others} if not others:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise InputError(
        "response_format must be {'type': 'json_object'} or {'type': 'json_schema', 'json_schema': {'schema': ...}}, "
        f"but is {response_format!r:.80}"
    )


def _plain(name: str, value: Any) -> Any:
    """A copy in JSON's types."""
    require_shallow(name, value)
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as failure:
        raise InputError(f"{name} is not JSON: {failure}") from None
    if len(text) > MOST_SCHEMA_BYTES:
        raise InputError(f"{name} takes {len(text):,} bytes, and the limit is {MOST_SCHEMA_BYTES:,}")
    return json.loads(text)


def require_shallow(name: str, value: Any) -> None:
    level = [value]
    for _ in range(MOST_DEPTH):
        inner = (x.values() if isinstance(x, Mapping) else x for x in level if isinstance(x, Mapping | list | tuple))
        if not (level := list({id(each): each for values in inner for each in values}.values())):
            return
    raise InputError(f"{name} is nested more than {MOST_DEPTH} deep")
