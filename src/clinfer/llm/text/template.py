"""From a conversation to a prompt's tokens, by the model's chat template."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.llm.text.renderer import Renderer
from clinfer.llm.text.tokenizer import Tokenizer

Message = Mapping[str, Any]

_TAG = re.compile(r"</?\w+>")
_PRIVATE_USE = 0xF0000


class ChatTemplate:
    """Only the template may write control tokens.

    While it renders, each character in a message that could start one is swapped for a stand-in. So the places of
    those characters in the prompt are known, however the template has cut and joined the messages.
    """

    def __init__(self, tokenizer: Tokenizer, renderer: Renderer) -> None:
        name, source = tokenizer.vocabulary.name, tokenizer.vocabulary.template
        if not source:
            raise ModelError(f"'{name}' has no chat template, so it can only continue a text: use generate")
        self._source, self._tokenizer, self._renderer = source, tokenizer, renderer
        controls = tokenizer.control_texts
        self._openers = sorted({text[0] for text in controls})
        # Templates look in messages for tags of their own, such as </think>, and compare roles: both stay as they are.
        kept = "|".join(sorted(set(_TAG.findall(source)) - set(controls))) or "(?!)"
        starts = {re.escape(text if text[0].isalnum() or text[0] in " _\n" else text[0]) for text in controls}
        self._start = re.compile(f"(?!{kept})(?={'|'.join(starts) or '(?!)'}).", re.DOTALL)

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The prompt for the next reply."""
        _check(messages)
        taken = set(self._source + json.dumps([dict(each) for each in messages], ensure_ascii=False, default=str))
        unused = (each for each in map(chr, itertools.count(_PRIVATE_USE)) if each not in taken)
        stand_ins = dict(zip(self._openers, unused, strict=False))
        originals = {stand_in: opener for opener, stand_in in stand_ins.items()}
        rendered = self._render(self._shielded(messages, stand_ins))
        plain = {at for at, character in enumerate(rendered) if character in originals}
        ids = self._tokenizer.encode_bare(rendered.translate(str.maketrans(originals)), plain)
        return ids if self._tokenizer.vocabulary.template_is_whole else self._tokenizer.with_start(ids)

    def _render(self, messages: list[Message]) -> str:
        vocabulary = self._tokenizer.vocabulary
        variables = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
        outcome, text = self._renderer.render(self._source, {**vocabulary.roles, **variables})
        if outcome == "refused":
            raise InputError(f"the model's chat template refuses these messages: {text}")
        if outcome != "done":
            problem = "is damaged" if outcome == "damaged" else "failed"
            raise ModelError(f"the chat template of '{vocabulary.name}' {problem}: {text}")
        return text

    def _shielded(self, value: Any, stand_ins: Mapping[str, str]) -> Any:
        if isinstance(value, str):
            return self._start.sub(lambda found: stand_ins[found[0]], value)
        if isinstance(value, Mapping):
            return {self._shielded(key, stand_ins): self._shielded(each, stand_ins) for key, each in value.items()}
        return [self._shielded(each, stand_ins) for each in value] if isinstance(value, list | tuple) else value


def _check(messages: object) -> None:
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError("messages must be a list like [{'role': 'user', 'content': 'Hello'}], and not empty")
    for place, message in enumerate(messages):
        match message:
            case {"role": str(role), "content": str()} if role.isidentifier():
                continue
        raise InputError(
            f"message {place} must have a word as its 'role' and a string as its 'content': {message!r:.80}"
        )
