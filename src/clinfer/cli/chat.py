"""`clinfer chat`"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from clinfer.cli import options, typed_messages
from clinfer.cli.terminal import after_progress_bars, explain, note, note_ending, piped_text, write_prose
from clinfer.errors import ContextError, InputError
from clinfer.llm.chat.messages import Message
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply


def chat(
    model: options.LanguageModelName,
    question: Annotated[
        str | None, typer.Argument(help="Answer only this, about any text that is piped in.", show_default=False)
    ] = None,
    system: Annotated[str | None, typer.Option("--system", "-s", help="Instructions for the whole chat.")] = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repetition_penalty: options.RepetitionPenalty = None,
    seed: options.Seed = None,
    stop: options.Stops = None,
    context: options.Context = None,
    quantize: options.Quantize = None,
    precision: options.Precision = None,
    device: options.DeviceNames = None,
) -> None:
    """Talk to a language model, or ask it one question. It samples as the model recommends."""
    sampling = options.sampling(temperature, top_k, top_p, min_p, repetition_penalty, seed)
    if question is not None and not sys.stdin.isatty() and (piped := piped_text().strip("\n")):
        question = f"{piped}\n\n{question}"
    with LanguageModel(model, device or None, context, quantize, precision or "fp16") as loaded:
        conversation = _Conversation(
            loaded, system, max_tokens, {**loaded.recommended_sampling, **sampling, "stop": stop or ()}
        )
        if question is not None:
            conversation.answer(question)
            return
        for message in typed_messages.messages():
            if message == typed_messages.CLEAR:
                conversation.clear()
                continue
            try:
                conversation.answer(message)
            except InputError as failure:
                if not sys.stdin.isatty():  # a script must not take the next answer for this one's
                    raise
                note(f"That message was left out: {explain(failure)}")


class _Conversation:
    """It forgets its oldest turns only when the context is full."""

    def __init__(self, model: LanguageModel, system: str | None, limit: int | None, settings: dict[str, Any]) -> None:
        self._model, self._limit, self._settings = model, limit, settings
        self._opening: list[Message] = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[Message] = []
        self._ask(0, "?")  # fails now what would fail after the user has typed

    def clear(self) -> None:
        self._turns = []

    def answer(self, question: str) -> None:
        """Ctrl-C ends the reply, and what was shown of it stays in the conversation."""
        shown, ending, is_reasoning = "", None, False
        with contextlib.suppress(KeyboardInterrupt):
            for reply in self._replies(question):
                for delta in after_progress_bars(reply.deltas()):
                    if is_reasoning and "content" in delta:
                        write_prose("\n\n", sys.stderr)
                    is_reasoning, shown = "content" not in delta, shown + delta.get("content", "")
                    write_prose("".join(delta.values()), sys.stderr if is_reasoning else sys.stdout)
                ending = reply.ending
        write_prose("\n")
        note_ending(ending, self._limit, self._model.context)
        if shown:
            self._turns += [{"role": "user", "content": question}, {"role": "assistant", "content": shown}]

    def _replies(self, question: str) -> Iterator[Reply]:
        """The reply, and what goes on from it each time that it fills the context."""
        try:
            reply = self._ask(0, question)
        except ContextError:
            reply = self._forgetting(question, 0)
        yield reply
        made: list[int] = []
        while reply.ending == "context" and self._turns:
            made += reply.ids
            prompt, left = self._forgetting(question, len(made)).prompt, self._limit and self._limit - len(made)
            if len(prompt) + len(made) > self._model.context:
                return
            yield (reply := self._model.generate(prompt + made, left, **self._settings))

    def _forgetting(self, question: str, made: int) -> Reply:
        """Frees an eighth of the context. Freeing less would have the whole conversation read again at every turn."""
        for first in range(2, len(self._turns), 2):
            with contextlib.suppress(ContextError):
                if len((reply := self._ask(first, question)).prompt) + made <= self._model.context * 7 / 8:
                    break
        else:
            first, reply = len(self._turns), self._ask(len(self._turns), question)
        note(f"To stay within {self._model.context} tokens, the model forgets the {first} oldest messages.")
        del self._turns[:first]
        return reply

    def _ask(self, first: int, question: str) -> Reply:
        messages = [*self._opening, *self._turns[first:], {"role": "user", "content": question}]
        return self._model.chat(messages, max_tokens=self._limit, **self._settings)
