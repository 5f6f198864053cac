"""The parts of a reply and their delimiters, as transformers' `response_template` describes them too."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import regex

from clinfer.errors import ModelError
from clinfer.llm.chat.values import READERS

Role: TypeAlias = Literal["content", "reasoning_content", "tool_calls", "markup", None]  # markup is only its opening

_ROLES: dict[str, Role] = {"content": "content", "tool_calls": "tool_calls"}
_ROLES |= dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "reasoning_content")


@dataclass(frozen=True)
class Region:
    role: Role
    opening: str  # a pattern, as is the next. A group `name` is the tool's, and then the body is its arguments.
    closing: str | None = None
    reader: str = "json"  # of a call's body, from `values.READERS`
    options: Mapping[str, Any] = field(default_factory=dict)
    transform: Any = None  # to be filled with the groups and the body's value
    transforms_each: bool = False


class Layout(NamedTuple):
    regions: tuple[Region, ...] = ()
    outside: Role = "content"


def compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.DOTALL)


def from_response_template(name: str, template: Any) -> tuple[Layout, str]:
    """And the pattern after which a prompt's text belongs to the reply."""
    try:
        if template.get("version", 1) != 1:
            raise ValueError(f"its version is {template['version']}")
        regions, outside = list[Region](), None
        for key, entry in template["fields"].items():
            opening, closing = _delimiter(entry, "open"), _delimiter(entry, "close")
            role, reader = _ROLES.get(key), entry.get("content", "text")
            if reader not in READERS or (role == "tool_calls" and not opening):
                raise ValueError(f"{key} is read as {reader}")
            if opening:
                reading = entry.get("content_args", {}), entry.get("transform"), entry.get("transform_each", False)
                regions.append(Region(role, opening, closing, reader, *reading))
            else:
                regions += [Region("markup", closing)] if closing else []
                outside = role
        return Layout(tuple(regions), outside), _delimiter(template, "start_anchor") or "$"
    except (AttributeError, KeyError, TypeError, ValueError, regex.error) as failure:
        raise ModelError(f"'{name}' has a response_template that clinfer cannot use: {failure!s:.200}") from failure


def _delimiter(entry: Mapping[str, Any], key: str) -> str | None:
    texts = [entry[key]] if isinstance(entry.get(key), str) else entry.get(key, [])
    pattern = entry.get(f"{key}_pattern") or "|".join(map(regex.escape, sorted(texts, key=len, reverse=True)))
    return compiled(pattern).pattern or None
