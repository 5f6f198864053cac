"""Sorts a reply's text into reasoning, answer and tool calls as it arrives."""

import json
import secrets
import string
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import regex

from clinfer.errors import ModelError
from clinfer.llm.chat import values
from clinfer.llm.chat.asking import Schema
from clinfer.llm.chat.regions import Layout, Region, Role, compiled
from clinfer.llm.chat.schemas import typed
from clinfer.llm.text.streaming import NOTHING, Text

Delta: TypeAlias = dict[str, Any]  # as in OpenAI's chunks, with one of content, reasoning_content and tool_calls


class Parser:
    """Text that may start a delimiter is held back, and so is a call until it is whole."""

    def __init__(
        self, layout: Layout, tools: Mapping[str, Schema], controls: Collection[str] = (), *, is_exact: bool = False
    ) -> None:
        """`controls` are the texts of the control tokens that delimiters hold."""
        self._regions = [each for each in layout.regions if tools or each.role != "tool_calls"]
        self._outside, self._tools, self._controls, self._is_exact = layout.outside, tools, controls, is_exact
        self._text = NOTHING  # from the start of the open call, or else from what is held back
        self._at = 0  # how far it is sorted
        self._open: tuple[Region, regex.Match[str]] | None = None
        self._begun: set[Role] = set()
        self._space: str | None = ""  # white space that is held back, or None while it is dropped
        self._deltas: list[Delta] = []
        self.has_reasoned = False

    @property
    def role(self) -> Role:
        return self._open[0].role if self._open else self._outside

    def prime(self, opening: str, content: str) -> None:
        """With what the prompt holds of this reply: the template's markup, and any text that it continues."""
        self.feed(Text.of(opening, is_hidden=True))
        self._at = self._sort(is_last=False, settles=True)
        self.feed(Text.of(content))
        self._text, self._space = Text.of(self._text.characters, is_hidden=True), self._space and ""

    def feed(self, text: Text) -> list[Delta]:
        if not self._regions:
            return [{"content": shown}] if (shown := text.shown) else []
        self._text = self._text.joined(text)
        self._at = self._sort(is_last=False)
        if self.role != "tool_calls":
            self._text, self._at = self._text.part(self._at), 0
        deltas, self._deltas = self._deltas, []
        return deltas

    def finish(self, end: str | None) -> list[Delta]:
        """`end` is the token with which the model ended its reply, if it was not cut short."""
        length = len(self._text.characters)
        self._text = self._text.joined(Text.of(end or "", is_hidden=True))
        self._sort(is_last=True)
        if self._open and self.role == "tool_calls" and end is not None:
            region, opening = self._open
            needs_closing = region.closing and region.reader not in values.SELF_DELIMITED
            if needs_closing or not self._take_calls(length):
                self._say("content", self._text.part(opening.start()).shown)
        if self._space and self.role == "content":
            self._deltas.append({"content": self._space})
        return self._deltas

    def _sort(self, *, is_last: bool, settles: bool = False) -> int:
        """Gives the place from which text is held back. With `settles`, a delimiter at the end cannot grow."""
        at, length = self._at, len(self._text.characters)
        while True:
            region, found = self._next_delimiter(at, is_last)
            if self.role != "tool_calls":
                self._say(self.role, self._text.part(at, found.start() if found else None).shown)
            if not found:
                return length
            if found.partial or (found.end() == length and not (is_last or settles)):
                return found.start()
            if self._is_genuine(region, found) and self._pass(region, found):
                at = found.end()
            else:
                at = found.start() + 1
                if self.role != "tool_calls":
                    self._say(self.role, self._text.part(at - 1, at).shown)

    def _next_delimiter(self, at: int, is_last: bool) -> tuple[Region | None, regex.Match[str] | None]:
        """With the region that it opens."""
        watched = [(None, self._open[0].closing)] if self._open else [(each, each.opening) for each in self._regions]
        text, matches = self._text.characters, []
        for region, pattern in watched if at < len(text) else ():
            try:
                if pattern and (
                    found := compiled(pattern).search(text, at, partial=not is_last, timeout=values.SECONDS)
                ):
                    matches.append((region, found))
            except TimeoutError:
                raise ModelError(
                    f"the model's response_template has a pattern that takes too long: {pattern:.80}"
                ) from None
        matches = [(region, x) for region, x in matches if x.start() < len(text) and (x[0] or not region)]
        return min(matches, key=lambda each: (each[1].start(), -each[1].end()), default=(None, None))

    def _is_genuine(self, region: Region | None, found: regex.Match[str]) -> bool:
        """Ordinary tokens that spell a control token are text, and so is a tag of reasoning within an answer."""
        is_hidden = self._text.is_hidden[found.start() : found.end()]
        if region and region.role == "reasoning_content" and "content" in self._begun and not any(is_hidden):
            return False
        return all(is_hidden[found[0].index(each)] for each in self._controls if each in found[0])

    def _pass(self, region: Region | None, found: regex.Match[str]) -> bool:
        """Opens a region, or else closes the open one. What seems to end a call may be within one of its strings."""
        if self.role == "tool_calls" and not self._take_calls(found.start(), found):
            return False
        self.has_reasoned |= self.role == "reasoning_content"
        self._open = (region, found) if region and region.role != "markup" else None
        self._space = "" if self.role in self._begun else None
        return True

    def _say(self, role: Role, text: str) -> None:
        text = text.lstrip() if self._space is None else self._space + text
        if text and role:
            self._space = text[len(words := text.rstrip()) :]
            if words:
                self._deltas.append({role: words})
                self._begun.add(role)

    def _take_calls(self, end: int, closing: regex.Match[str] | None = None) -> bool:
        assert self._open
        region, opening = self._open
        groups = opening.groupdict() | (closing.groupdict() if closing else {})
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, TimeoutError):
            found = values.READERS[region.reader](self._text.characters[opening.end() : end], region.options)
            if region.transforms_each:
                found = [values.filled(region.transform, groups | each) for each in found]
            elif region.transform:
                found = values.filled(region.transform, groups | {"content": found})
            elif "name" in groups:
                found = {"name": groups["name"], "arguments": found}
            calls = [self._call(each, region) for each in (found if isinstance(found, list) else [found])]
            self._deltas += ({"tool_calls": [each]} for each in calls)
            return True
        return False

    def _call(self, found: Any, region: Region) -> dict[str, Any]:
        function = found.get("function", found)
        name, arguments = function["name"].strip(), function.get("arguments", function.get("parameters")) or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        are_bare = region.reader not in values.SELF_DELIMITED and "value_parser_by" not in region.options
        arguments = typed(arguments, self._tools.get(name, {}), are_bare=are_bare, is_exact=self._is_exact)
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
        (name + text).encode()  # an escape may have left half of a surrogate pair
        identity = "".join(secrets.choice(string.ascii_letters) for _ in range(9))  # Mistral's templates want nine
        return {"id": identity, "type": "function", "function": {"name": name, "arguments": text}}
