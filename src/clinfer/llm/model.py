"""The public face of the engine for language models."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

from clinfer.errors import ContextError, Error, InputError, ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.ir.dtypes import Array
from clinfer.llm.sampling import Sampling
from clinfer.llm.starting import Devices, start
from clinfer.llm.text.merging import require_library
from clinfer.llm.text.renderer import Renderer
from clinfer.llm.text.reply import Reply
from clinfer.llm.text.template import ChatTemplate, Message
from clinfer.llm.text.tokenizer import Tokenizer
from clinfer.runtime.stats import Stats


class LanguageModel:
    """A language model on an OpenCL device.

    `model` is a GGUF file, a Hugging Face folder of safetensors, "hf:owner/repo" or "hf:owner/repo/file.gguf".
    `device` is as for `InferenceSession`, or a list of such to spread the layers over. `context` is how many tokens the
    model looks back on: at most, and by default, what it was trained for, as far as memory allows. `quantize` is "Q8_0"
    or "Q4_0", for a model whose weights are floats. `precision` is the least that the caller accepts for the cache and
    for a prompt's products.
    """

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
        self.device, self.devices = self._engine.device, self._engine.devices
        self._name, self._pooling = checkpoint.name, checkpoint.pooling
        self._checkpoint: Checkpoint | None = checkpoint  # which keeps the files mapped, but not in memory
        self._read_vocabulary, self._own_stops = checkpoint.vocabulary, checkpoint.generation.stops
        self._asked_context, self._renderer = context and int(context), Renderer()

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

    def embed(self, texts: Iterable[str]) -> Array:
        """float32 [len(texts), width], pooled and normalised as the model says."""
        if (how := self._pooling) is None:
            raise ModelError(f"'{self._name}' does not say how to pool: it needs a modules.json or a pooling_type")
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise InputError("embed takes a list of texts")
        longest, found = min(how.longest or self.context, self.context), list[list[int]]()
        for text in texts:
            if not isinstance(text, str):
                raise InputError(f"text {len(found)} must be a string, not {type(text).__name__}")
            text = (how.prefix + text).strip()  # as sentence-transformers does
            ids = self.tokenize(text.lower() if how.lowercases else text)
            if len(ids) > longest:
                raise ContextError(f"text {len(found)} has {len(ids)} tokens, and the model takes at most {longest}")
            if not ids:
                raise InputError(f"text {len(found)} is empty")
            found.append(ids)
        return self._engine.embed(found, how)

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
    ) -> Reply:
        """Continues a text or its tokens. With `max_tokens=None`, only the model or the context ends it."""
        sampling = Sampling(temperature, top_k, top_p, min_p, repetition_penalty, seed)
        ids = self.tokenize(prompt) if isinstance(prompt, str) else self._checked(prompt)
        return self._reply(ids, sampling, max_tokens, stop, starts_text=False)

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
    ) -> Reply:
        """Answers messages like {"role": "user", "content": "Hello"}. Their content never becomes a control token."""
        sampling = Sampling(temperature, top_k, top_p, min_p, repetition_penalty, seed)
        return self._reply(self._template.encode(messages), sampling, max_tokens, stop, starts_text=True)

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
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer, self._renderer)

    def _reply(
        self, ids: list[int], sampling: Sampling, max_tokens: int | None, stop: Any, *, starts_text: bool
    ) -> Reply:
        if max_tokens is not None:
            _check_count("max_tokens", max_tokens, least=0)
            max_tokens = min(max_tokens, self.context + 1)
        stops = [stop] if isinstance(stop, str) else () if stop is None else stop
        if not isinstance(stops, list | tuple | set) or not all(isinstance(each, str) and each for each in stops):
            raise InputError(f"stop must be a string or a list of strings, none of them empty, not {stop!r:.80}")
        tokens = self._engine.tokens(ids, sampling)
        return Reply(ids, tokens, self._tokenizer, max_tokens, (*stops, *self._own_stops), starts_text=starts_text)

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
