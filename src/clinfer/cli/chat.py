"""`clinfer chat`"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from clinfer.cli import options
from clinfer.cli.terminal import after_progress_bars, note, write_prose
from clinfer.errors import ContextError, InputError
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.llm.sampling import Sampling
from clinfer.llm.template import Message


def chat(
    model: options.LanguageModelName,
    system: Annotated[str | None, typer.Option("--system", "-s", help="Instructions for the whole chat.")] = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = 0.7,
    top_k: options.TopK = Sampling.top_k,
    top_p: options.TopP = Sampling.top_p,
    min_p: options.MinP = Sampling.min_p,
    repetition_penalty: options.RepetitionPenalty = Sampling.repetition_penalty,
    seed: options.Seed = None,
    stop: options.Stops = None,
    context: options.Context = 4096,
    quantize: options.Quantize = None,
    precision: options.Precision = None,
    device: options.DeviceName = None,
) -> None:
    """Talk to a language model. Each line is a message."""
    sampling = asdict(Sampling(temperature, top_k, top_p, min_p, repetition_penalty, seed))
    with LanguageModel(model, device, context, quantize, precision or "fp16") as loaded:
        ask = functools.partial(loaded.chat, max_tokens=max_tokens, **sampling, stop=stop or ())
        conversation = _Conversation(ask, loaded.context, system)
        for line in _lines():
            if line == "/clear":
                conversation.clear()
                continue
            try:
                conversation.answer(line)
            except InputError as failure:
                if not sys.stdin.isatty():  # a script must not take the next answer for this one's
                    raise
                note(f"That message was left out: {failure}")


class _Conversation:
    def __init__(self, ask: Callable[[list[Message]], Reply], context: int, system: str | None) -> None:
        self._ask, self._context = ask, context
        self._opening: list[Message] = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[Message] = []
        ask([*self._opening, {"role": "user", "content": "?"}])  # fails now what would fail after the user has typed

    def clear(self) -> None:
        self._turns = []

    def answer(self, text: str) -> None:
        """Ctrl-C ends the reply, and what was shown of it stays in the conversation."""
        question, shown = {"role": "user", "content": text}, ""
        try:
            reply = self._fitting_reply(question)
            for piece in after_progress_bars(reply):
                shown += piece
                write_prose(piece)
            is_cut = reply.ending == "context"
        except KeyboardInterrupt:
            is_cut = False
        write_prose("\n")
        if is_cut:
            note(f"The reply ended because the context of {self._context} tokens is full.")
        if shown:
            self._turns += [question, {"role": "assistant", "content": shown}]

    def _fitting_reply(self, question: Message) -> Reply:
        """Once a quarter of the context is no longer free for the reply, it frees half. Forgetting only what is
        needed would have the whole conversation read again at every turn."""
        for first in range(0, len(self._turns), 2):
            with contextlib.suppress(ContextError):
                reply = self._ask([*self._opening, *self._turns[first:], question])
                if len(reply.prompt) <= self._context * (0.5 if first else 0.75):
                    break
        else:
            first, reply = len(self._turns), self._ask([*self._opening, question])
        if first:
            note(f"To stay within {self._context} tokens, the model forgets the {first} oldest messages.")
            del self._turns[:first]
        return reply


def _lines() -> Iterator[str]:
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # gives input() editing and a history
        note("Ctrl-C ends a reply, /clear starts afresh, and Ctrl-D or /exit leaves.")
    while True:
        try:
            line = input("> " if is_interactive else "").removeprefix("\ufeff").strip()
        except EOFError:
            write_prose("\n" * is_interactive)
            return
        except UnicodeDecodeError as failure:
            raise InputError(f"standard input is not in the encoding {failure.encoding}") from failure
        except KeyboardInterrupt:  # it may have been meant for a reply that had just ended
            if not is_interactive:
                raise
            write_prose("\n")
            note("Ctrl-D or /exit leaves.")
            continue
        if line == "/exit":
            return
        if line:
            yield line
