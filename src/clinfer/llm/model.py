"""The public face of the engine for language models."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from clinfer.errors import ContextError, Error, InputError, ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Pooling
from clinfer.frontends.pickling import Reopening
from clinfer.frontends.sources import is_remote
from clinfer.ir.dtypes import Array
from clinfer.llm.chat.asking import ask
from clinfer.llm.chat.dialogue import Dialogue
from clinfer.llm.chat.messages import Message
from clinfer.llm.chat.renderer import Renderer
from clinfer.llm.origin import Origin
from clinfer.llm.reply import Reply
from clinfer.llm.sampling import Sampling
from clinfer.llm.starting import Devices, start
from clinfer.llm.text.merging import require_library
from clinfer.llm.text.tokenizer import Tokenizer
from clinfer.llm.warming import warm_embeddings, warm_replies
from clinfer.runtime.devices import Device
from clinfer.runtime.stats import Stats


class LanguageModel(Reopening):
    """A language model on an OpenCL device.

    `model` is a GGUF file, a Hugging Face folder of safetensors, "hf:owner/repo" or "hf:owner/repo/file.gguf".
    `device` is as for `InferenceSession`, or a list of such to spread the layers over. `context` is how many tokens the
    model looks back on: at most, and by default, what it was trained for, as far as memory allows. `quantize` is "Q8_0"
    or "Q4_0", for a model whose weights are floats. `precision` is the least that the caller accepts for the cache and
    for a prompt's products.
    """

    _PICKLE_VERSION = 1

    def __init__(
        self,
        model: str | os.PathLike[str],
        device: Devices = None,
        context: int | None = None,
        quantize: str | None = None,
        precision: str = "fp16",
    ) -> None:
        if context is not None:
            _check_count("context", context, least=1)
        require_library()
        checkpoint, self._engine = start(model, device, context and int(context), quantize, precision)
        self._origin = Origin(model, checkpoint.paths)
        self._options = {"context": context and int(context), "quantize": quantize, "precision": precision}
        self._name, self._pooling = checkpoint.name, checkpoint.pooling
        self._checkpoint: Checkpoint | None = checkpoint  # which keeps the files mapped, but not in memory
        self._read_vocabulary, self._generation = checkpoint.vocabulary, checkpoint.generation
        self._asked_context, self._renderer = context and int(context), Renderer()

    @property
    def name(self) -> str:
        """Its repository, or its file or folder, without the path."""
        model = self._origin.model.rstrip("/")
        if is_remote(model):
            return model.removeprefix("hf:").lstrip("/")
        return Path(os.path.normpath(model)).name.removesuffix(".gguf")

    @property
    def device(self) -> Device:
        return self._engine.device

    @property
    def devices(self) -> list[Device]:
        return self._engine.devices

    @property
    def recommended_sampling(self) -> dict[str, Any]:
        """Arguments for `chat`: what the model's files say, and otherwise a temperature of 0.7."""
        return {"temperature": 0.7, **self._generation.sampling}

    @property
    def context(self) -> int:
        return self._engine.context

    def tokenize(self, text: str) -> list[int]:
        """Starts with the model's start token, if it uses one. The text of a control token becomes that token."""
        if not isinstance(text, str):
            raise InputError(f"the text must be a string, not {type(text).__name__}")
        return self._tokenizer.encode(text)

    def detokenize(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode(self._checked(ids))

    def logits(self, ids: Iterable[int]) -> Array:
        """float32 [len(ids), vocabulary], from an empty cache."""
        return self._engine.logits(self._checked(ids))

    def embed(self, texts: Iterable[str | Sequence[int]]) -> Array:
        """float32 [len(texts), width], pooled and normalised as the model says."""
        return self._engine.embed(self.tokenize_to_embed(texts), self._required_pooling())

    def tokenize_to_embed(self, texts: Iterable[str | Sequence[int]]) -> list[list[int]]:
        how = self._required_pooling()
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise InputError("embed takes a list of texts")
        longest, found = min(how.longest or self.context, self.context), list[list[int]]()
        for text in texts:
            if isinstance(text, str):
                text = (how.prefix + text).strip()  # as sentence-transformers does
                self._tokenizer.require_within(text, longest)
                ids = self.tokenize(text.lower() if how.lowercases else text)
            elif isinstance(text, list | tuple):
                ids = self._checked(text)
            else:
                raise InputError(f"text {len(found)} must be a string or a list of ids, not {type(text).__name__}")
            if len(ids) > longest:
                raise ContextError(f"text {len(found)} has {len(ids)} tokens, and the model takes at most {longest}")
            if not ids:
                raise InputError(f"text {len(found)} is empty")
            found.append(ids)
        return found

    def generate(
        self,
        prompt: str | Iterable[int],
        max_tokens: int | None = 64,
        temperature: float = Sampling.temperature,
        top_k: int = Sampling.top_k,
        top_p: float = Sampling.top_p,
        min_p: float = Sampling.min_p,
        repetition_penalty: float = Sampling.repetition_penalty,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        *,
        presence_penalty: float = Sampling.presence_penalty,
        frequency_penalty: float = Sampling.frequency_penalty,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: int | None = None,
        prompt_logprobs: bool = False,
    ) -> Reply:
        """Continues a text or its tokens. With `max_tokens=None`, only the model or the context ends it."""
        sampling = Sampling(
            temperature, top_k, top_p, min_p, repetition_penalty, seed, presence_penalty, frequency_penalty, logit_bias,
            logprobs or 0 if prompt_logprobs else logprobs,
        )  # fmt: skip
        if isinstance(prompt, str):
            self._tokenizer.require_within(prompt, self.context)
        ids = self.tokenize(prompt) if isinstance(prompt, str) else self._checked(prompt)
        stream = self._engine.tokens(ids, sampling, scores_prompt=prompt_logprobs)
        return Reply(stream, self._tokenizer, _limit("max_tokens", max_tokens), self._stops(stop))

    def chat(
        self,
        messages: Sequence[Message],
        max_tokens: int | None = None,
        temperature: float = Sampling.temperature,
        top_k: int = Sampling.top_k,
        top_p: float = Sampling.top_p,
        min_p: float = Sampling.min_p,
        repetition_penalty: float = Sampling.repetition_penalty,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        response_format: Mapping[str, Any] | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        max_reasoning_tokens: int | None = None,
        presence_penalty: float = Sampling.presence_penalty,
        frequency_penalty: float = Sampling.frequency_penalty,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: int | None = None,
    ) -> Reply:
        """Answers messages like {"role": "user", "content": "Hello"}. Their content never becomes a control token."""
        sampling = Sampling(
            temperature, top_k, top_p, min_p, repetition_penalty, seed, presence_penalty, frequency_penalty, logit_bias,
            logprobs,
        )  # fmt: skip
        asked, budget = ask(tools, tool_choice, response_format), _limit("max_reasoning_tokens", max_reasoning_tokens)
        turn = self._dialogue.turn(
            messages, asked, {} if template_kwargs is None else template_kwargs, budget, self.context
        )
        return Reply(
            self._engine.tokens(turn.ids, sampling, turn.constraint), self._tokenizer, _limit("max_tokens", max_tokens),
            self._stops(stop), turn.parser, starts_text=turn.starts_text, has_one_call=not parallel_tool_calls,
        )  # fmt: skip

    def step(self, replies: Sequence[Reply]) -> None:
        """One step towards the next token of each, for a caller that must not wait on any one of them."""
        self._engine.step([each.stream for each in replies])

    def token_bytes(self, token: int) -> bytes:
        """What a token adds to a text, which may be part of a character; or the name of a control token."""
        return self._tokenizer.piece(token) or self._tokenizer.text_of(token).encode()

    def warm_up(self) -> None:
        """Builds now the kernels and tables that the first replies would wait for."""
        if self._pooling:
            warm_embeddings(self._engine, self._pooling)
        if self._engine.has_logits:
            warm_replies(self._engine)
        if self._tokenizer.vocabulary.template and self._engine.has_logits:
            with suppress(InputError):  # its template may want more
                self.chat([{"role": "user", "content": "?"}], response_format={"type": "json_object"})

    def to_openvino(self, length: int | None = None) -> Any:
        """An `openvino.Model` whose cache is its state; or, given a `length` of tokens, one whose shapes are fixed."""
        from clinfer.export.openvino import language

        if self._checkpoint is None:
            raise Error("the model is closed")
        if length is None:
            return language.with_state(self._checkpoint)
        _check_count("length", length, least=1)
        return language.with_fixed_shapes(self._checkpoint, int(length), self._asked_context or language.CONTEXT)

    def stats(self) -> Stats:
        return self._engine.stats()

    def close(self) -> None:
        """Frees the weights and the cache."""
        self._engine.close()
        self._renderer.close()
        self._checkpoint = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Made when first needed, since `logits` needs none."""
        return Tokenizer(self._read_vocabulary())

    @cached_property
    def _dialogue(self) -> Dialogue:
        return Dialogue(self._tokenizer, self._renderer)

    def _state(self) -> dict[str, Any]:
        if self._checkpoint is None:
            raise Error("the model is closed")
        return {"model": self._origin.model, "digests": self._origin.digests, "options": self._options}

    @classmethod
    def _reopened(cls, state: dict[str, Any]) -> "LanguageModel":
        model = LanguageModel(state["model"], **state["options"])
        if not model._origin.matches(state["digests"]):
            raise ModelError(f"'{state['model']}' is no longer what the pickled model had loaded")
        return model

    def _required_pooling(self) -> Pooling:
        if self._pooling is None:
            raise ModelError(f"'{self._name}' does not say how to pool: it needs a modules.json or a pooling_type")
        return self._pooling

    def _stops(self, stop: Any) -> tuple[str, ...]:
        stops = [stop] if isinstance(stop, str) else () if stop is None else stop
        if not isinstance(stops, list | tuple | set) or not all(isinstance(each, str) and each for each in stops):
            raise InputError(f"stop must be a string or a list of strings, none of them empty, not {stop!r:.80}")
        return (*stops, *self._generation.stops)

    def _checked(self, ids: Any) -> list[int]:
        try:
            listed = [ids] if isinstance(ids, str | bytes) else list(ids)
        except TypeError:
            raise InputError(f"token ids must be a list of integers, not {type(ids).__name__}") from None
        for each in listed:
            if not isinstance(each, Integral) or not 0 <= int(each) < self._engine.vocabulary:
                raise InputError(f"token ids are integers from 0 to {self._engine.vocabulary - 1}, not {each!r:.40}")
        return list(map(int, listed))


def _check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r:.40}")


def _limit(name: str, count: int | None) -> int | None:
    if count is not None:
        _check_count(name, count, least=0)
    return count
