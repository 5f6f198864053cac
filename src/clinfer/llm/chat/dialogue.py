"""Prepares one turn of a conversation: its prompt, the parser of its reply, and any constraint on that."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import regex

from clinfer.errors import InputError, ModelError
from clinfer.llm.chat import syntaxes, values
from clinfer.llm.chat.asking import Ask, require_shallow
from clinfer.llm.chat.constraints import Lexicon, limiting_reasoning
from clinfer.llm.chat.grammar import Grammar
from clinfer.llm.chat.messages import normalized
from clinfer.llm.chat.parser import Parser
from clinfer.llm.chat.regions import Layout, from_response_template
from clinfer.llm.chat.renderer import Renderer
from clinfer.llm.chat.syntaxes import Calls, Reasoning
from clinfer.llm.chat.template import ChatTemplate, Prompt
from clinfer.llm.request import Constraint
from clinfer.llm.text.tokenizer import Tokenizer


class Turn(NamedTuple):
    ids: list[int]
    parser: Parser
    constraint: Constraint | None
    starts_text: bool


class Dialogue:
    def __init__(self, tokenizer: Tokenizer, renderer: Renderer) -> None:
        vocabulary, specials = tokenizer.vocabulary, tokenizer.specials
        if not vocabulary.template:
            raise ModelError(f"'{vocabulary.name}' has no chat template, so it can only continue a text: use generate")
        self._tokenizer, sources = tokenizer, (vocabulary.template, vocabulary.tool_template or vocabulary.template)
        self._calls = next(iter(syntaxes.matching(syntaxes.CALLS, sources[1], specials)), syntaxes.HERMES)
        self._reasonings = syntaxes.matching(syntaxes.REASONINGS, sources[0], specials)
        self._templates = [ChatTemplate(each, tokenizer, renderer, self._calls) for each in sources]
        self._own = vocabulary.response_template and from_response_template(
            vocabulary.name, vocabulary.response_template
        )

        known: list[Calls | Reasoning] = [self._calls, *self._reasonings]
        spelled = "\n".join(text for each in known for text in syntaxes.spellings(each))
        self._markers = {text: token for text, token in specials.items() if text.strip() and text in spelled}
        patterns = [each.opening + (each.closing or "") for each in (self._own[0].regions if self._own else ())]
        spelled += "\n".join(patterns).replace("\\", "")
        self._controls = [each for each in tokenizer.control_texts if each in spelled]

    def turn(self, messages: object, asked: Ask, variables: object, budget: int | None, context: int) -> Turn:
        if not isinstance(variables, Mapping) or not all(isinstance(key, str) for key in variables):
            raise InputError(f"template_kwargs must be a dict of names, not {variables!r:.40}")
        template, conversation = self._templates[bool(asked.tools)], normalized(messages)
        require_shallow("a message or template_kwargs", [conversation, variables])
        prompt = template.prompt(conversation, asked.tools, variables, context)
        if prompt.continued and (asked.needs_call or asked.schema is not None):
            raise InputError("a last assistant message cannot be continued under a schema or a required tool call")
        reasoning = next((each for each in self._reasonings if each.prompted in prompt.text), None)
        # A model's own description knows nothing of what a grammar or the adapter makes it write.
        is_own_way = not (asked.is_constrained or prompt.continued) and (
            not asked.tools or template.adapter.shows_tools
        )
        parser = self._parser(prompt, asked, reasoning, is_own_way=is_own_way)
        is_reasoning, constraint = parser.role == "reasoning_content", None
        if asked.is_constrained:
            may_reason = not (parser.has_reasoned or prompt.continued)
            grammar = Grammar(self._markers).of(
                asked, self._calls, reasoning, is_reasoning=is_reasoning, may_reason=may_reason
            )
            constraint = self.lexicon.constraint(grammar)
        if reasoning and budget is not None:
            opening = "" if is_reasoning else reasoning.opening
            constraint = limiting_reasoning(constraint, self._tokenizer, budget, opening, reasoning.closing)
        return Turn(prompt.ids, parser, constraint, starts_text=not prompt.continued)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self._tokenizer, self._markers.values())

    def _parser(self, prompt: Prompt, asked: Ask, reasoning: Reasoning | None, *, is_own_way: bool) -> Parser:
        layout, opening = (
            Layout((*(reasoning.all_regions() if reasoning else ()), *self._calls.regions)),
            prompt.opening,
        )
        if self._own and is_own_way:
            layout, anchor = self._own
            last = regex.search(anchor, prompt.text, regex.DOTALL | regex.REVERSE, timeout=values.SECONDS)
            opening = prompt.text[last.end() :] if last else opening
        parser = Parser(layout, asked.parameters, self._controls, is_exact=asked.is_constrained)
        parser.prime(opening, prompt.continued)
        return parser
