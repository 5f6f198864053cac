"""A batch's sequences as a block sees them: their past lies in the device's cache."""

import math

import numpy as np

from clinfer.frontends.checkpoints.decoder import Block
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT16, FLOAT32, DType
from clinfer.ir.expr import Size, product
from clinfer.ir.value import Value, apply, placeholder, where
from clinfer.ir.views import narrow
from clinfer.llm.batch import Batch
from clinfer.llm.cache import BLOCK
from clinfer.models.sequences import Sequences
from clinfer.nn.indexing import take
from clinfer.nn.rope import Rope

STATES = "states"  # the pool's key, beside the windows


def buffer_name(layer: int, name: str) -> str:
    return f"{name} of {layer}"


class Paged(Sequences):
    def __init__(self, batch: Batch, width: int, block: Block | None, sizes: dict[object, Size], dtype: DType) -> None:
        """`sizes` are those of the pools."""
        self.count, self.tokens, self.ids, self.positions, self.lengths = batch[:5]
        self.embeddings = placeholder("embeddings", [self.ids.size, width], FLOAT32)
        self._batch, self._sizes, self._dtype = batch, sizes, dtype
        self._layer, self._window = (block.layer, block.settings.window) if block else (0, None)
        if self._window in batch.places:
            self.ends = batch.places[self._window].ends
        if batch.states:
            self.marks = batch.states.marks
        self.tables: dict[Rope, Value] = {}  # stand-ins for those that it has given
        self.writes: list[Value] = []  # that nothing else depends on

    def rope_table(self, rope: Rope) -> Value:
        shape = self.ids.size, 2, rope.head_size
        return self.tables.setdefault(rope, placeholder(f"rope{len(self.tables)}", shape, FLOAT32))

    def extend(self, name: str, heads: Value, kept: int) -> tuple[Value, Value]:
        if self._dtype == FLOAT16:  # an infinite key could get a weight of 0 and go unnoticed, unlike a NaN
            heads = where(apply("abs", heads) > float(np.finfo(FLOAT16).max), math.nan, heads)
        heads, (rows, count, size) = heads.copy(), heads.shape
        slots = self._batch.places[self._window].slots.reshape([rows, 1, 1])
        written = build.write(
            self._pool(self._layer, name, kept, size), slots, narrow(heads, 1, 0, kept), 0, drops=True
        )
        return narrow(heads, 1, kept, count - kept), self._through_tables(written)

    def recall(self, layer: int, name: str, kept: int, size: int) -> Value:
        return self._through_tables(self._pool(layer, name, kept, size))

    def state(self, name: str, *shape: int) -> Value:
        assert self._batch.states
        sources, pool = self._batch.states.sources, self._states(name, math.prod(shape), is_state=False)
        found = where(sources.reshape([self.count, 1]) >= 0, take(pool, sources, 0, clamps=True), 0)
        return build.inline(found, pool, sources).reshape([self.count, *shape])

    def keep(self, name: str, states: Value) -> None:
        """Into other slots than were read, so the order does not matter."""
        assert self._batch.states
        targets, size = self._batch.states.targets, product(states.shape[2:])
        pool, rows = self._states(name, size, is_state=True), states.reshape([targets.size, size])
        self.writes.append(build.write(pool, targets.reshape([targets.size, 1]), rows, 0, drops=True))

    def _pool(self, layer: int, name: str, kept: Size, size: Size) -> Value:
        shape = self._sizes[self._window] * BLOCK, kept, size
        return placeholder(buffer_name(layer, name), shape, self._dtype, is_state=True)

    def _states(self, name: str, size: Size, *, is_state: bool) -> Value:
        return placeholder(buffer_name(self._layer, name), [self._sizes[STATES], size], FLOAT32, is_state=is_state)

    def _through_tables(self, pool: Value) -> Value:
        tables, (slots, *row) = self._batch.places[self._window].tables, pool.shape
        blocks = take(pool.reshape([slots // BLOCK, BLOCK, *row]), tables, 0, clamps=True)
        return build.inline(blocks, pool, tables).reshape([self.count, tables.shape[1] * BLOCK, *row])
