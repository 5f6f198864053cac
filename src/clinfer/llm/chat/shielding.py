"""Only a chat template may write control tokens.

While it renders, each character in a message or a tool that could start one is swapped for a stand-in. So the places of
those characters in the prompt are known, however the template has cut and joined the texts.
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from clinfer.errors import InputError

_TAG = re.compile(r"</?\w+>")
_PRIVATE_USE = range(0xF0000, 0x100000)
_ESCAPE = re.compile(r"\\U000f[0-9a-f]{4}|\\udb[89ab][0-9a-f]\\ud[c-f][0-9a-f]{2}")  # of one, by Python or by JSON


class Shield:
    def __init__(self, source: str, controls: Sequence[str]) -> None:
        # Templates look in messages for tags of their own, such as </think>, and compare roles: both stay as they are.
        kept = "|".join(sorted(set(_TAG.findall(source)) - set(controls))) or "(?!)"
        starts = {re.escape(text if text[0].isalnum() or text[0] in " _\n" else text[0]) for text in controls}
        self._start = re.compile(f"(?!{kept})(?={'|'.join(starts) or '(?!)'}).", re.DOTALL)
        self._tag_names = {found[1] for text in controls if (found := re.fullmatch("</?([^>]+)>", text))}
        self._source, self._firsts = source, sorted({text[0] for text in (*controls, *self._tag_names)})

    def stand_ins(self, given: object) -> dict[str, str]:
        """Characters that occur nowhere in what is given, not even as escapes."""
        try:
            text = self._source + json.dumps(given, ensure_ascii=False, default=str)
        except TypeError as failure:
            raise InputError(f"messages and template_kwargs must be JSON: {failure}") from None
        taken = set(text) | set(_ESCAPE.findall(text.replace("\\\\", "\\")))
        unused = (each for each in map(chr, _PRIVATE_USE) if taken.isdisjoint(_spellings(each)))
        if len(found := list(itertools.islice(unused, len(self._firsts)))) < len(self._firsts):
            raise InputError("the messages hold nearly every character of Unicode's first private-use plane")
        return dict(zip(self._firsts, found, strict=True))

    def cover(self, value: Any, stand_ins: Mapping[str, str], *, may_be_tags: bool = False) -> Any:
        """Some templates put the keys of a schema in angle brackets, which could complete a control token."""

        def covered(own: Any) -> Any:
            if isinstance(own, Mapping):
                return {covered(key): covered(each) for key, each in own.items()}
            if isinstance(own, list | tuple):
                return list(map(covered, own))
            if isinstance(own, int | float | None):
                return own
            text = self._start.sub(lambda found: stand_ins[found[0]], str(own))
            if may_be_tags and (name := text.removeprefix("/")).partition(">")[0] in self._tag_names:
                return text.replace(name[0], stand_ins[name[0]], 1)
            return text

        return covered(value)


def uncover(rendered: str, stand_ins: Mapping[str, str]) -> tuple[str, set[int]]:
    """The prompt, and the places in it that no control token may hold."""
    escaped = {spelling: each for each in stand_ins.values() for spelling in _spellings(each)}
    rendered = _ESCAPE.sub(lambda found: escaped.get(found[0], found[0]), rendered)
    originals = {stand_in: character for character, stand_in in stand_ins.items()}
    plain = {found.start() for found in re.finditer("|".join(originals) or "(?!)", rendered)}
    return rendered.translate(str.maketrans(originals)), plain


def _spellings(character: str) -> tuple[str, ...]:
    return character, ascii(character)[1:-1], json.dumps(character)[1:-1]
