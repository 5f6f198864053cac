"""From a conversation to a prompt, by the model's chat template."""

import os
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from clinfer.errors import InputError, ModelError
from clinfer.llm.chat.adapting import Adapter, Messages, Tools
from clinfer.llm.chat.renderer import Renderer
from clinfer.llm.chat.shielding import Shield, uncover
from clinfer.llm.chat.syntaxes import Calls
from clinfer.llm.text.tokenizer import Tokenizer

_OWN_VARIABLES = "messages", "tools", "add_generation_prompt"


class Prompt(NamedTuple):
    text: str
    ids: list[int]
    opening: str  # what the template wrote to start the reply
    continued: str  # the content of a last message that the reply goes on from


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer, renderer: Renderer, syntax: Calls) -> None:
        self._source, self._tokenizer, self._renderer = source, tokenizer, renderer
        self.adapter = Adapter(lambda messages, tools: self._render(messages, tools, {}, opens_reply=True), syntax)
        self._shield = Shield(source, tokenizer.control_texts)

    def prompt(self, messages: Messages, tools: Tools, variables: Mapping[str, Any], context: int) -> Prompt:
        if own := next((each for each in _OWN_VARIABLES if each in variables), None):
            raise InputError(f"template_kwargs cannot set {own}")
        is_continued = messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]
        continued = messages[-1]["content"] if is_continued else ""
        stand_ins = self._shield.stand_ins([messages, tools, variables])
        messages, variables = self._shield.cover([messages, variables], stand_ins)
        tools = self._shield.cover(tools, stand_ins, may_be_tags=True)
        messages, tools = self.adapter.adapted(messages, tools), tools if tools and self.adapter.shows_tools else ()
        if continued:
            rendered, opening = self._unfinished(messages, tools, variables), ""
        else:
            messages = messages[: len(messages) - is_continued] or messages
            rendered, closed = (self._render(messages, tools, variables, opens_reply=each) for each in (True, False))
            shared = closed if rendered.startswith(closed) else os.path.commonprefix([rendered, closed])  # noqa: RUF071
            opening = rendered[len(shared) :]

        (text, plain), tokenizer = uncover(rendered, stand_ins), self._tokenizer
        tokenizer.require_within(text, context)
        ids = tokenizer.encode_bare(text, plain)
        return Prompt(
            text, ids if tokenizer.vocabulary.template_is_whole else tokenizer.with_start(ids), opening, continued
        )

    def _unfinished(self, messages: Messages, tools: Tools, variables: Mapping[str, Any]) -> str:
        """Up to the end of the last message's content, which the template can then neither trim nor close."""
        mark = f"end{secrets.token_hex(8)}"
        marked = [*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + mark}]
        text, found, _ = self._render(marked, tools, variables, opens_reply=False).rpartition(mark)
        if not found:
            raise InputError("the model's chat template leaves out the last message, so it cannot be continued")
        return text

    def _render(self, messages: Messages, tools: Tools, variables: Mapping[str, Any], *, opens_reply: bool) -> str:
        vocabulary = self._tokenizer.vocabulary
        own = {"messages": messages, "tools": tools or None, "add_generation_prompt": opens_reply}
        outcome, text = self._renderer.render(self._source, {**vocabulary.roles, "documents": None, **variables, **own})
        if outcome == "refused":
            raise InputError(f"the model's chat template refuses these messages: {text}")
        if outcome != "done":
            problem = "is damaged" if outcome == "damaged" else "failed"
            raise ModelError(f"the chat template of '{vocabulary.name}' {problem}: {text}")
        return text
