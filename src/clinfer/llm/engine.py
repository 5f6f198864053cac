"""Runs a model on token ids. It joins the cache, the step and the scheduler."""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from clinfer.errors import ContextError, InputError, ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Pooling
from clinfer.ir.dtypes import Array
from clinfer.llm.batch import Work
from clinfer.llm.loaded import Loaded
from clinfer.llm.request import Constraint, Request
from clinfer.llm.sampling import Sampling
from clinfer.llm.scheduler import Scheduler
from clinfer.llm.shard import Record
from clinfer.llm.step import MOST_SEQUENCES
from clinfer.llm.stream import Stream
from clinfer.models import FAMILIES
from clinfer.runtime.devices import Device
from clinfer.runtime.executable import Timing
from clinfer.runtime.stats import Stats
from clinfer.runtime.target import as_precision
from clinfer.runtime.workspace import Tensor

_EMBEDDED_ROWS = 2048  # in one step, with the padding


class Engine:
    def __init__(
        self, checkpoint: Checkpoint, device: Device | Sequence[Device], context: int | None = None,
        precision: str = "fp16", record: Record | None = None,
    ) -> None:  # fmt: skip
        self._name, self._settings, self._record = checkpoint.name, checkpoint.settings, record or Record()
        devices = [device] if isinstance(device, Device) else device
        self._model = Loaded(checkpoint, devices, context, as_precision(precision), self._record)
        self._workspaces = [each.workspace for each in self._model.step.shards]
        self.devices, self.vocabulary = [each.device for each in self._workspaces], checkpoint.settings.vocabulary
        self.device, self.context, self._scheduler = self.devices[0], self._model.context, Scheduler(self._model)

    @property
    def has_logits(self) -> bool:
        return self._settings.has_logits

    def logits(self, ids: Sequence[int]) -> Array:
        self._require_logits()
        tokens = self._checked(ids)
        found = np.empty((len(tokens), self.vocabulary), np.float32)

        def score(_: int, works: list[Work]) -> bool:
            part = found[works[0].lease.length :][: works[0].size]
            self._model.head.logits(self._model.step.run(works), part)
            return bool(np.isfinite(part).all())

        with self._using():
            self._scheduler.read([tokens] if tokens else [], self._model.chunk, score)
        return found

    def embed(self, texts: Sequence[Sequence[int]], how: Pooling) -> Array:
        checked = list(map(self._checked, texts))
        found = np.empty((len(checked), self._settings.width), np.float32)
        chunk = self._model.chunk if FAMILIES[self._settings.family].is_causal else self.context
        before: Tensor | None = None

        def pool(first: int, works: list[Work]) -> bool:
            nonlocal before
            x, numbers = self._model.step.run(works), group[first:][: len(works)]
            before, found[numbers] = self._model.head.pool(x, works, how, before if works[0].lease.length else None)
            return bool(np.isfinite(found[numbers]).all())

        order = iter(sorted(range(len(checked)), key=lambda each: -len(checked[each])))  # so that little is padding
        for first in order:
            longest = len(checked[first])
            count = 1 if longest > chunk else min(_EMBEDDED_ROWS // longest, MOST_SEQUENCES)
            group = [first, *itertools.islice(order, max(count - 1, 0))]
            with self._using():
                self._scheduler.read([checked[each] for each in group], chunk, pool)
        return found

    def tokens(
        self, prompt: Sequence[int], how: Sampling, constraint: Constraint | None = None, *, scores_prompt: bool = False
    ) -> Stream:
        """What follows the prompt, until the context is full."""
        self._require_logits()
        tokens, seed = self._checked(prompt), secrets.randbits(64) if how.seed is None else int(how.seed)
        if not tokens:
            raise InputError("the prompt is empty")
        if (last := max(how.logit_bias or [0])) >= self.vocabulary:
            raise InputError(f"logit_bias has the token id {last}, outside the vocabulary of {self.vocabulary}")
        return Stream(Request(tokens, how, seed, constraint, scores_prompt), self._scheduler, self._using)

    def step(self, streams: Sequence[Stream]) -> None:
        """One step towards the next token of each, unless one is ready."""
        with self._using():
            self._scheduler.step_for([each.request for each in streams])

    def stats(self) -> Stats:
        with self._scheduler.turn():
            builds, size = sum(x.builds for x in self._workspaces), sum(x.device_bytes for x in self._workspaces)
            return Stats(builds, self._record.launches, [], size)

    @contextmanager
    def timed(self) -> Iterator[list[Timing]]:
        """Collects the launches of whatever runs meanwhile."""
        self._record.timings = []
        try:
            with ExitStack() as stack:
                for workspace in self._workspaces:
                    stack.enter_context(workspace.timed())
                yield self._record.timings
        finally:
            self._record.timings = None

    def close(self) -> None:
        with self._scheduler.turn():
            self._model.close()

    def _require_logits(self) -> None:
        if not self.has_logits:
            raise ModelError(f"'{self._name}' makes only embeddings: use embed")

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
        with self._workspaces[0]:
            self._model.require_open()
            self._record.launches = 0
            yield
