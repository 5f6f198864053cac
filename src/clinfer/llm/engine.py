"""Runs a model on token ids. It joins the cache, the step and the scheduler, and shares out the device's memory."""

import bisect
import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from clinfer.codegen.multiply import has_matrix_instructions
from clinfer.errors import ContextError, Error, InputError, ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.decoder import Decoder
from clinfer.ir.dtypes import FLOAT16, FLOAT32, Array
from clinfer.llm.batch import Work
from clinfer.llm.budget import Budget
from clinfer.llm.cache import Cache, Pool
from clinfer.llm.residents import Residents
from clinfer.llm.sampling import Draw, Sampling
from clinfer.llm.scheduler import Scheduler
from clinfer.llm.step import Arithmetic, Record, Step
from clinfer.models import FAMILIES
from clinfer.runtime.devices import Device
from clinfer.runtime.executable import Timing
from clinfer.runtime.stats import Stats
from clinfer.runtime.target import Target, as_precision
from clinfer.runtime.workspace import Workspace


class Engine:
    def __init__(
        self, checkpoint: Checkpoint, device: Device, context: int | None = None, precision: str = "fp16",
        record: Record | None = None,
    ) -> None:  # fmt: skip
        self.device, self.vocabulary = device, checkpoint.settings.vocabulary
        self._record = record or Record()
        self._workspace = Workspace(device, as_precision(precision))
        self._model = _Model(checkpoint, context, self._workspace, self._record)
        self.context, self._scheduler = self._model.context, Scheduler(self._model)

    def logits(self, ids: Sequence[int]) -> Array:
        tokens = self._checked(ids)
        found = np.empty((len(tokens), self.vocabulary), np.float32)
        with self._using():
            self._scheduler.logits(tokens, found)
        return found

    def tokens(self, prompt: Sequence[int], how: Sampling) -> Iterator[int]:
        """What follows the prompt, until the context is full."""
        tokens, seed = self._checked(prompt), secrets.randbits(64) if how.seed is None else int(how.seed)
        if not tokens:
            raise InputError("the prompt is empty")

        def generate(made: Iterator[int]) -> Iterator[int]:
            while True:
                with self._using():
                    token = next(made, None)
                if token is None:
                    return
                yield token

        return generate(self._scheduler.tokens(tokens, how, seed))

    def stats(self) -> Stats:
        with self._scheduler.turn():
            return Stats(self._workspace.builds, self._record.launches, [], self._workspace.device_bytes)

    @contextmanager
    def timed(self) -> Iterator[list[Timing]]:
        """Collects the launches of whatever runs meanwhile."""
        self._record.timings = []
        try:
            with self._workspace.timed():
                yield self._record.timings
        finally:
            self._record.timings = None

    def close(self) -> None:
        with self._scheduler.turn():
            self._model.close()

    def _checked(self, ids: Sequence[int]) -> list[int]:
        try:
            array = np.asarray(ids)
        except ValueError:
            array = np.empty(())
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise InputError("token ids must be a list of integers")
        if array.size > self.context:
            raise ContextError(f"the prompt has {array.size} tokens, which is beyond the context of {self.context}")
        if (outside := array[(array < 0) | (array >= self.vocabulary)]).size:
            raise InputError(f"the token id {outside[0]} is outside the vocabulary of {self.vocabulary}")
        return list(map(int, array))

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._workspace:
            self._model.require_open()
            self._record.launches = 0
            yield


class _Model:
    """The step and its cache, as the scheduler sees them."""

    def __init__(self, checkpoint: Checkpoint, context: int | None, workspace: Workspace, record: Record) -> None:
        settings, residents = checkpoint.settings, Residents(checkpoint)
        self._name, self._workspace = checkpoint.name, workspace
        self._arithmetics = _arithmetics(workspace.target)
        self._budget = Budget(settings, residents.size, workspace.limits)
        self.context = self._budget.context(context, self._arithmetics[0].cache_type, checkpoint.name, workspace.device)
        self._lengths = sorted({each.rope.longest_short for each in settings.layers if each.rope.longest_short})
        # The digest of clinfer's own files does not cover a family from elsewhere, so its plans are not stored.
        is_ours = type(FAMILIES[settings.family]).__module__.startswith("clinfer.")
        described = ascii((settings, checkpoint.generation, residents.forms))
        self._identity = hashlib.sha256(described.encode()).hexdigest() if is_ours else None
        with workspace:
            weights = residents.load(workspace)
        self._step: Step | None = Step(Decoder(settings), weights, checkpoint.generation, workspace, record)
        self._start()

    def require_open(self) -> Step:
        if self._step is None:
            raise Error("the model is closed")
        return self._step

    def salt(self, length: int) -> bytes:
        return bytes(bisect.bisect_left(self._lengths, length))

    def choose(self, works: list[Work], draws: list[Draw]) -> list[int]:
        step = self.require_open()
        x = step.run(works)
        return step.choose(x, draws) if draws else []

    def score(self, work: Work, out: Array) -> None:
        step = self.require_open()
        step.logits(step.run([work]), out)

    def forget(self) -> None:
        most = self._budget.blocks(self.context, self._arithmetics[0].cache_type)
        self.cache = Cache({window: Pool(count, partial(self._resize, window)) for window, count in most.items()})

    def widen(self) -> Error | None:
        if len(self._arithmetics) == 1:
            return ModelError(f"'{self._name}' gives logits that are not finite: its weights may be damaged")
        del self._arithmetics[0]
        self._start()
        return None

    def close(self) -> None:
        self._step = None
        self._workspace.close()

    def _start(self) -> None:
        self.require_open().start(self._arithmetics[0], self._identity)
        self.forget()

    def _resize(self, window: int | None, blocks: int) -> None:
        self.require_open().resize(window, blocks)


def _arithmetics(target: Target) -> list[Arithmetic]:
    """The fastest that the caller accepts, and then those to fall back on when halves overflow."""
    if target.precision == "fp32":
        return [Arithmetic("fp32", FLOAT32)]
    if not has_matrix_instructions(target):  # the weights are the traffic, so operands in halves would save nothing
        return [Arithmetic("fp32", FLOAT16), Arithmetic("fp32", FLOAT32)]
    wide = [Arithmetic("tf32", FLOAT16), Arithmetic("tf32", FLOAT32)]
    return [Arithmetic("fp16", FLOAT16), *wide] if target.precision == "fp16" else wide
