"""The grammar of a constrained reply, in llguidance's dialect of Lark."""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any

from clinfer.errors import InputError
from clinfer.llm.chat.asking import Ask, Schema
from clinfer.llm.chat.schemas import ANNOTATIONS, is_plain_text
from clinfer.llm.chat.syntaxes import Calls, Parameters, Reasoning

# A model that may write any white space can go on doing so for ever.
_COMPACT = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_DEFINITIONS = "$defs", "definitions"
_SIMPLE_OBJECT = ANNOTATIONS | {"type", "properties", "required", "additionalProperties", *_DEFINITIONS}


class Grammar:
    def __init__(self, markers: Mapping[str, int]) -> None:
        """`markers` are the special tokens that the syntaxes hold. No other text matches them."""
        self._markers, self._rules = markers, [r"TEXT: /(?s:.*)/", r"SPACE: /\n{1,2}/"]
        self._marker = re.compile(f"({'|'.join(map(re.escape, sorted(markers, key=len, reverse=True))) or '(?!)'})")

    def of(self, asked: Ask, calls: Calls, reasoning: Reasoning | None, *, is_reasoning: bool, may_reason: bool) -> str:
        """The two flags tell where the prompt has left off."""
        opening, answers = self._spell(reasoning.answer if reasoning else ""), []
        if asked.parameters:
            answers.append(
                self._calls(
                    asked.parameters, calls, after_text=not asked.needs_call and asked.schema is None and not opening
                )
            )
        if not asked.needs_call:
            answers.append(f"{opening} {'TEXT' if asked.schema is None else self._json(asked.schema)}")
        start = self._rule(" | ".join(answers))
        if reasoning and (is_reasoning or may_reason):
            thought = f"{self._until(reasoning.closing)} {'SPACE?' * (not opening and not self._is_free(asked))}"
            start = f"{thought} {start}" if is_reasoning else f"({self._spell(reasoning.opening)} {thought})? {start}"
        return "\n".join([f"start: {start}", *self._rules])

    @staticmethod
    def _is_free(asked: Ask) -> bool:
        return not asked.needs_call and asked.schema is None

    def _calls(self, tools: Mapping[str, Schema], syntax: Calls, *, after_text: bool) -> str:
        head, tail = syntax.opening.split("NAME")
        named = (f"{self._spell(name + tail)} {self._arguments(name, each, syntax)}" for name, each in tools.items())
        call = self._rule(f"({' | '.join(named)}) {self._spell(syntax.closing)}")
        first = (self._until if after_text else self._spell)(syntax.before + head)
        more = "" if syntax.between is None else f"({self._spell(syntax.between + head)} {call})*"
        return f"{first} {call} {more} {self._spell(syntax.after)}"

    def _arguments(self, name: str, schema: Schema, syntax: Calls) -> str:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        if not (
            isinstance(properties, dict) and isinstance(required, list) and all(isinstance(x, str) for x in required)
        ):
            raise InputError(f"the parameters of the tool {name} are not a valid schema")
        unusual, properties = (
            schema.keys() - _SIMPLE_OBJECT,
            properties | {x: {} for x in required if x not in properties},
        )
        if not syntax.parameters:
            closed = (
                {"properties": properties, "additionalProperties": False}
                if "properties" in schema and not unusual
                else {}
            )
            return self._json({"type": "object", **closed, **schema, **({"properties": properties} if closed else {})})
        if unusual:
            raise InputError(f"this model's calls cannot be held to {min(unusual)!r:.40}, in the parameters of {name}")
        own, definitions = syntax.parameters, {key: schema[key] for key in _DEFINITIONS if key in schema}
        first = rest = ""  # the parameters from here on, without and with one before them
        for key in reversed(sorted(properties) if own.are_sorted else list(properties)):
            pair = self._rule(f"{self._parameter(key, properties[key], definitions, own)} {rest}")
            later = f"{self._spell(own.between)} {pair}"
            first, rest = (
                self._rule(x if key in required else f"{x} | {other}") for x, other in ((pair, first), (later, rest))
            )
        return first

    def _parameter(self, key: str, schema: Any, definitions: Schema, own: Parameters) -> str:
        before, after = own.opening.split("KEY")
        opening = f"{self._spell(before)} {json.dumps(key)} {self._spell(after)}"
        if own.quote is None or not is_plain_text(schema):
            value = {**definitions, **schema} if isinstance(schema, dict) else {"allOf": [schema]}
            return f"{opening} {self._json(value)} {self._spell(own.closing)}"
        if isinstance(schema.get("enum"), list):
            texts = " | ".join(json.dumps(each, ensure_ascii=False) for each in schema["enum"] if isinstance(each, str))
            return f"{opening} {self._spell(own.quote)} ({texts}) {self._spell(own.quote + own.closing)}"
        return f"{opening} {self._spell(own.quote)} {self._until(own.quote + own.closing)}"

    def _json(self, schema: Schema) -> str:
        return self._rule(f"%json {json.dumps({**schema, 'x-guidance': _COMPACT})}")

    def _spell(self, text: str) -> str:
        pieces = filter(None, self._marker.split(text))
        return " ".join(
            f"<[{self._markers[x]}]>" if x in self._markers else json.dumps(x, ensure_ascii=False) for x in pieces
        )

    def _until(self, ending: str) -> str:
        """Any text, and then this. The first tag of an ending commits to the rest, as it does for the parser."""
        first = "".join(itertools.takewhile(lambda each: each not in self._markers, self._marker.split(ending)))
        first = first[: first.find(">") + 1] or first
        if not first:
            return f"TEXT {self._spell(ending)}"
        return f"{self._rule(f'TEXT {self._spell(first)}', '[lazy]')} {self._spell(ending[len(first) :])}"

    def _rule(self, body: str, options: str = "") -> str:
        self._rules.append(f"rule{len(self._rules)}{options}: {body}")
        return f"rule{len(self._rules) - 1}"
