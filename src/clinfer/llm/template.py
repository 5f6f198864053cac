"""From a conversation to a prompt's tokens, by the model's chat template."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from clinfer.errors import InputError, ModelError
from clinfer.frontends.gguf.checkpoint import Checkpoint
from clinfer.llm.tokenizer import Tokenizer

Message = Mapping[str, Any]

_TAG = re.compile(r"</?\w+>")
_TRAINING_MARK = re.compile(r"({%[-+]?\s*(?:end)?)generation(\s*[-+]?%})")  # says which tokens count in the loss
_PRIVATE_USE = 0xF0000


class ChatTemplate:
    """Only the template may write control tokens.

    While it renders, each character in a message that could start one is swapped for a stand-in. So the places of
    those characters in the prompt are known, however the template has cut and joined the messages.
    """

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        source = checkpoint.metadata.get("tokenizer.chat_template")
        if not isinstance(source, str) or not source:
            raise ModelError(f"'{checkpoint.name}' has no chat template, so it can only continue a text: use generate")
        self._name, self._source, self._tokenizer = checkpoint.name, source, tokenizer
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        environment.globals.update(
            raise_exception=_refuse,
            strftime_now=lambda form: datetime.now().strftime(form),
            bos_token=tokenizer.text_of(tokenizer.bos),
            eos_token=tokenizer.text_of(tokenizer.eos),
        )
        try:
            self._template = environment.from_string(_TRAINING_MARK.sub(r"\1with\2", source))
        except (jinja2.TemplateError, RecursionError, SyntaxError) as failure:
            raise ModelError(f"the chat template of '{self._name}' is damaged: {failure}") from failure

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
        try:
            rendered = self._template.render(messages=self._shielded(messages, stand_ins), add_generation_prompt=True)
        except InputError:
            raise
        except Exception as failure:  # a template is a program, and may fail in any way
            raise ModelError(f"the chat template of '{self._name}' failed: {failure}") from failure
        plain = {at for at, character in enumerate(rendered) if character in originals}
        return self._tokenizer.encode(rendered.translate(str.maketrans(originals)), plain)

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


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {reason}")
