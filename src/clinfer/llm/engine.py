"""Runs a decoder on token ids, with its keys and values kept on the device from call to call."""

import itertools
import math
import secrets
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from clinfer import compiler
from clinfer.codegen.multiply import has_matrix_instructions
from clinfer.errors import DeviceError, Error, InputError
from clinfer.frontends.gguf.checkpoint import Checkpoint
from clinfer.frontends.gguf.decoder import Decoder
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT32, Array
from clinfer.ir.graph import Graph
from clinfer.ir.recent import Recent
from clinfer.ir.sizes import Scope
from clinfer.ir.value import placeholder
from clinfer.ir.views import narrow
from clinfer.llm import sampling
from clinfer.llm.sampling import Sampling
from clinfer.llm.stack import Stack, as_symbol, cache_shape, count, stored_parts
from clinfer.runtime.devices import Device
from clinfer.runtime.launch import stored_bytes
from clinfer.runtime.plan import Plan, Timing
from clinfer.runtime.stats import Stats
from clinfer.runtime.target import as_precision
from clinfer.runtime.weights import recipe
from clinfer.runtime.workspace import Tensor, Workspace

_CHUNK = 512  # tokens of a prompt at a time
_GPU_ROWS = (32, 128, _CHUNK)  # a GPU's tiles depend on the rows, so it has a plan for each of these
_LOGIT_ROWS = 64
_MOST_PLANS = 16


class Engine:
    def __init__(self, checkpoint: Checkpoint, device: Device, context: int, precision: str = "fp16") -> None:
        decoder = self.decoder = Decoder(checkpoint, context)
        self.device, self.context, self.vocabulary = device, decoder.context, decoder.vocabulary
        workspace = self._workspace = Workspace(device, as_precision(precision))
        if not has_matrix_instructions(workspace.target):  # the weights are the traffic, so halves would save nothing
            workspace.target = replace(workspace.target, precision="fp32")
        stack = self._stack = Stack(decoder, workspace)
        self._lock, self._is_closed = threading.Lock(), False
        self._plans = Recent[Plan](_MOST_PLANS)
        self._held: list[int] = []  # the tokens whose keys and values are in the cache
        self._launches = 0
        self._timings: list[Timing] | None = None

        groups = stack.input_weights, stack.output_weights, *stack.layer_weights
        parts = {recipe(part): part for weights in groups for part in stored_parts(weights)}
        weights = sum(map(stored_bytes, parts.values()))
        cache = len(decoder.layers) * math.prod(cache_shape(decoder)) * FLOAT16.itemsize
        if weights + cache > device.limits.memory:
            raise DeviceError(
                f"'{checkpoint.name}' is too large for {device.name}, which has {device.limits.memory / 1e6:,.0f} MB: "
                f"its weights take {weights / 1e6:,.0f} MB, and a context of {self.context} takes {cache / 1e6:,.0f} MB"
            )
        with workspace:
            self._caches = [workspace.reserve(cache_shape(decoder), FLOAT16) for _ in decoder.layers]
            self._weights = workspace.weights.load(parts.values())

    def logits(self, ids: Sequence[int]) -> Array:
        tokens = self._checked(ids)
        found = np.empty((len(tokens), self.vocabulary), np.float32)
        with self._using():
            self._held.clear()
            for x, first in self._feed(tokens):
                for row in range(0, x.shape[0], _LOGIT_ROWS):
                    rows = min(_LOGIT_ROWS, x.shape[0] - row)
                    symbols = (as_symbol(row), rows) if rows > 1 else (as_symbol(row),)
                    make = partial(self._logits_plan, rows > 1)
                    result = self._run(("logits", rows > 1), make, symbols, [x])
                    found[first + row :][:rows] = self._workspace.download(result)
        return found

    def tokens(self, prompt: Sequence[int], how: Sampling) -> Iterator[int]:
        """What follows the prompt, until the context is full."""
        tokens, seed = self._checked(prompt), secrets.randbits(64) if how.seed is None else how.seed
        if not tokens:
            raise InputError("the prompt is empty")

        def generate() -> Iterator[int]:
            for step in range(self.context + 1 - len(tokens)):
                with self._using():
                    tokens.append(self._next(tokens, how, np.array([seed, step], np.uint64)))
                yield tokens[-1]

        return generate()

    def stats(self) -> Stats:
        with self._lock:
            return Stats(self._workspace.builds, self._launches, [], self._workspace.device_bytes)

    @contextmanager
    def timed(self) -> Iterator[list[Timing]]:
        """Collects the launches of whatever runs meanwhile."""
        self._timings = []
        try:
            with self._workspace.timed():
                yield self._timings
        finally:
            self._timings = None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._plans.kept.clear()
            self._caches.clear()
            self._workspace.close()

    def _checked(self, ids: Sequence[int]) -> list[int]:
        try:
            array = np.asarray(ids)
        except ValueError:
            array = np.empty(())
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise InputError("token ids must be a list of integers")
        if array.size > self.context:
            raise InputError(f"the prompt has {array.size} tokens, which is beyond the context of {self.context}")
        if (outside := array[(array < 0) | (array >= self.vocabulary)]).size:
            raise InputError(f"the token id {outside[0]} is outside the vocabulary of {self.vocabulary}")
        return list(map(int, array))

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._workspace, self._lock:
            if self._is_closed:
                raise Error("the model is closed")
            self._launches = 0
            yield

    def _feed(self, tokens: list[int]) -> Iterator[tuple[Tensor, int]]:
        """Brings the cache up to these tokens, and gives each new chunk's output and position. The last is new."""
        held, workspace = self._held, self._workspace
        del held[len(tokens) - 1 :]
        if held != tokens[: len(held)]:
            del held[next(place for place, token in enumerate(held) if token != tokens[place]) :]
        while chunk := tokens[(past := len(held)) : past + _CHUNK]:
            if len(chunk) == 1:
                rows, symbol, ids = 1, as_symbol(chunk[0]), None
            else:
                rows = _CHUNK if workspace.target.is_cpu else next(most for most in _GPU_ROWS if len(chunk) <= most)
                symbol, ids = len(chunk), workspace.upload(np.array(chunk, np.int32))
            make = partial(self._stack.plan, min(rows, self.context))
            x = self._run(rows, make, (as_symbol(past), symbol), [ids, *self._caches])
            held += chunk  # only now, so that an interrupted chunk is computed again
            yield x, past

    def _next(self, tokens: list[int], how: Sampling, entropy: Array) -> int:
        candidates, is_penalised = how.candidates(self.vocabulary), how.repetition_penalty != 1
        recent = np.fromiter(
            itertools.islice(itertools.cycle(tokens[-sampling.PENALISED :]), sampling.PENALISED), INT32
        )
        wanted = (how.numbers(), candidates > 1 or is_penalised), (recent, is_penalised), (entropy, candidates > 1)
        settings = [self._workspace.upload(array) if is_used else None for array, is_used in wanted]
        x, _ = deque(self._feed(tokens), maxlen=1).pop()
        make = partial(self._sampling_plan, candidates, is_penalised)
        chosen = self._run((candidates, is_penalised), make, (as_symbol(x.shape[0] - 1),), [x, *settings])
        return int(self._workspace.download(chosen).item())

    def _run(
        self, key: Hashable, make: Callable[[], Plan], symbols: tuple[int, ...], inputs: Sequence[Tensor | None]
    ) -> Tensor:
        plan = self._plans.get(key, partial(compiler.fitted, make, self._workspace))
        assert plan.serves(*symbols)
        (result,) = plan.run(symbols, inputs, self._timings)
        self._launches += plan.launch_count
        return result

    def _logits_plan(self, has_many_rows: bool) -> Plan:
        scope, x = Scope(), placeholder("x", [_CHUNK, self.decoder.width], FLOAT32)
        rows = narrow(x, 0, count(scope, 0), scope.symbol(min(_LOGIT_ROWS, self.context)) if has_many_rows else 1)
        logits = self.decoder.logits(self._stack.output_weights, rows)
        return compiler.make_plan(Graph((logits,)), [x], scope, self._workspace)

    def _sampling_plan(self, candidates: int, is_penalised: bool) -> Plan:
        scope, x = Scope(), placeholder("x", [_CHUNK, self.decoder.width], FLOAT32)
        numbers, recent = placeholder("numbers", [4], FLOAT32), placeholder("recent", [sampling.PENALISED], INT32)
        entropy = placeholder("entropy", [2], np.dtype(np.uint64))
        logits = self.decoder.logits(self._stack.output_weights, narrow(x, 0, count(scope, 0), 1))
        chosen = sampling.choose(logits, candidates, numbers, recent if is_penalised else None, entropy)
        return compiler.make_plan(Graph((chosen,)), [x, numbers, recent, entropy], scope, self._workspace)
