"""One step of a model over a batch: through its blocks, on whichever devices hold them, and then through a head."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from clinfer import compiler
from clinfer.compiler import Draft
from clinfer.frontends.checkpoints.checkpoint import Generation, Pooling
from clinfer.frontends.checkpoints.decoder import Block, Decoder, Values
from clinfer.ir.dtypes import FLOAT32, Array
from clinfer.ir.expr import Size
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value, placeholder
from clinfer.ir.views import narrow
from clinfer.kernels.project import MOST_SEPARATE_ROWS
from clinfer.llm import batch, pooling, sampling
from clinfer.llm.batch import Layout, Work
from clinfer.llm.budget import CHUNK
from clinfer.llm.paging import STATES
from clinfer.llm.shard import Arithmetic, Extent, Record, Shard
from clinfer.llm.stack import Stack
from clinfer.models import FAMILIES
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Tensor

MOST_SEQUENCES = 128

# A plan is scheduled for one of these sizes, and serves all down to the one before.
_SEQUENCES = (*range(1, MOST_SEPARATE_ROWS + 1), 8, 32, MOST_SEQUENCES)
_GPU_CHUNKS, _CPU_CHUNKS = (1, 32, 128, CHUNK), (1, CHUNK)
_TEXTS, _TEXT_LENGTH = 16, 64
_LOGIT_ROWS = 64
_USUAL_BLOCKS = 128


class _Segment(NamedTuple):
    """Blocks that follow each other on one device."""

    shard: Shard
    blocks: dict[Block, Values]


class Step:
    def __init__(self, decoder: Decoder, shards: Sequence[Shard], generation: Generation, record: Record) -> None:
        self._decoder, self.shards, self._generation, self._record = decoder, shards, generation, record
        self._home, self._width = shards[0], decoder.settings.width * decoder.settings.streams
        placed = [(shard, *each) for shard in shards for each in zip(shard.blocks, shard.weights, strict=True)]
        placed.sort(key=lambda each: (each[1].layer, each[1].half == "feed"))
        runs = itertools.groupby(placed, key=lambda each: each[0])
        self._segments = [_Segment(shard, {block: weights for _, block, weights in run}) for shard, run in runs]
        if len(shards) > 1:  # the embeddings are made on their own, since later segments may need them too
            self._segments.insert(0, _Segment(self._home, {}))
        windows = tuple(dict.fromkeys(block.settings.window for _, block, _ in placed if block.rows))
        has_states = any(block.states for _, block, _ in placed)
        self._layout = Layout(windows, has_states, FAMILIES[decoder.settings.family].is_causal)
        self._pools: dict[object, int] = dict.fromkeys([*windows, *[STATES] * has_states], 0)

    def start(self, arithmetic: Arithmetic, identity: str | None) -> None:
        self._cache_type = arithmetic.cache_type
        for number, shard in enumerate(self.shards):
            shard.start(arithmetic, identity and f"{identity} {number}")

    def resize(self, pool: object, count: int) -> None:
        """Gives a pool of the cache that many blocks or slots."""
        for shard in self.shards:
            shard.resize(pool, count)
        self._pools[pool] = count

    def run(self, works: Sequence[Work]) -> Tensor:
        """Brings the cache up to these tokens, and gives the last block's output for them."""
        numbers, widths = batch.pack(works, self._layout)
        for shard in self.shards:
            shard.workspace.fill(batch.RESIDENT, numbers)
        sizes = [Extent(each, _USUAL_BLOCKS) for each in widths]
        # No symbol is 1, and nothing names the block that this adds.
        sizes += [Extent(max(each, LEAST_SYMBOL), max(each, _USUAL_BLOCKS)) for each in self._pools.values()]

        inputs: list[Tensor] = []
        source, embeddings = self._home, dict[Shard, Tensor]()
        for number, (shard, _) in enumerate(self._segments):
            if number:
                if self._decoder.settings.layer_embedding_width and shard not in embeddings:
                    embeddings[shard] = _moved(embeddings[self._home], self._home, shard)
                inputs = [_moved(inputs[0], source, shard), embeddings.get(shard, inputs[0])]
            rows = _rows(works, shard.workspace.target)
            key = number, *(each.usual for each in rows)
            inputs, source = shard.run(key, partial(self._trace, shard, key[1:]), [*rows, *sizes], inputs), shard
            embeddings.setdefault(self._home, inputs[0])
        return _moved(inputs[0], source, self._home)

    def choose(self, x: Tensor, draws: Sequence[sampling.Draw]) -> list[int]:
        """The tokens that follow the last rows of a step's output, or -1 where the logits are not finite."""
        vocabulary, rows = self._decoder.settings.vocabulary, len(draws)
        needs = sampling.Needs.of(draws, vocabulary, self._generation)
        for name, array in sampling.pack(draws, needs, vocabulary).items():
            self._home.workspace.fill(name, array)
        chosen: list[int] = self._logits(x, x.shape[0] - rows, _extent(rows, _SEQUENCES), needs).ravel().tolist()
        return chosen

    def logits(self, x: Tensor, out: Array) -> None:
        for first in range(0, len(out), _LOGIT_ROWS):
            rows = _extent(min(_LOGIT_ROWS, len(out) - first), (1, _LOGIT_ROWS))
            np.copyto(out[first : first + rows.now], self._logits(x, first, rows, None))

    def pool(self, x: Tensor, works: Sequence[Work], how: Pooling, before: Tensor | None) -> tuple[Tensor, Array]:
        """What to pass on as `before` with the texts' next chunk, and their embeddings if there is none."""
        self._home.workspace.fill(pooling.SHARES, pooling.shares(works, how))

        def make(sizes: list[Size]) -> tuple[list[Value], list[Value]]:
            count, tokens = sizes
            inputs = [placeholder("x", [count * tokens, self._width], FLOAT32)]
            inputs += [placeholder("before", [count, self._decoder.settings.width], FLOAT32)] * bool(before)
            return inputs, pooling.pool(
                self._decoder.finish(self._home.outer, inputs[0]), count, tokens, how, *inputs[1:]
            )

        extents = _rows(works, self._home.workspace.target)
        key = "pool", how.kind, how.normalizes, bool(before), *(each.usual for each in extents)
        total, result = self._head(key, make, extents, [x, before] if before else [x])
        return total, self._home.workspace.download(result)

    def _logits(self, x: Tensor, first: int, rows: Extent, needs: sampling.Needs | None) -> Array:
        def make(sizes: list[Size]) -> tuple[list[Value], list[Value]]:
            x = placeholder("x", [CHUNK, self._width], FLOAT32)
            logits = self._decoder.logits(self._home.outer, narrow(x, 0, sizes[1] - LEAST_SYMBOL, sizes[0]))
            return [x], [logits if needs is None else sampling.choose(logits, needs, self._generation)]

        start = Extent(first + LEAST_SYMBOL, 2 * LEAST_SYMBOL)  # since a symbol is never 0 or 1
        (result,) = self._head(("logits", needs, rows.usual), make, [rows, start], [x])
        return self._home.workspace.download(result)

    def _head(
        self, key: Hashable, make: Callable[[list[Size]], tuple[list[Value], list[Value]]], extents: Sequence[Extent],
        inputs: list[Tensor],
    ) -> list[Tensor]:  # fmt: skip
        def trace(scope: Scope, target: Target, sizes: list[Size]) -> dict[Hashable, Draft]:
            given, results = make(sizes)
            attribute(results, "head")
            outputs, launches = compiler.lower(Graph(tuple(results)), target, observe=self._record.observe)
            return {key: Draft(launches, given, outputs, scope)}

        return self._home.run(key, trace, extents, inputs)

    def _trace(
        self, shard: Shard, usual: tuple[int, ...], scope: Scope, target: Target, sizes: list[Size]
    ) -> dict[Hashable, Draft]:
        """All of a device's segments at once, so that they share what is compiled."""
        count, tokens, *rest = sizes
        widths, pools = rest[: len(self._layout.windows)], rest[len(self._layout.windows) :]
        rows, pool_sizes = batch.unpack(count, tokens, widths, self._layout), dict(zip(self._pools, pools, strict=True))
        stack = Stack(self._decoder, rows, pool_sizes, self._cache_type, target, self._record.observe)
        drafts: dict[Hashable, Draft] = {}
        for number, segment in enumerate(self._segments):
            if segment.shard is shard:
                inputs = [placeholder(each, [count * tokens, self._width], FLOAT32) for each in ("x", "embeddings")]
                x, embedding = (inputs[0], []) if number else stack.embed(shard.outer)
                x, launches = stack.apply(segment.blocks, x, inputs[1] if number else x)
                drafts[number, *usual] = Draft(embedding + launches, inputs if number else [], [x], scope)
        return drafts


def _rows(works: Sequence[Work], target: Target) -> list[Extent]:
    """The sequences, and the tokens of each."""
    count, tokens = len(works), max(each.size for each in works)
    if count > 1 and tokens > 1:
        return [Extent(count, _TEXTS), Extent(tokens, _TEXT_LENGTH)]
    return [_extent(count, _SEQUENCES), _extent(tokens, _CPU_CHUNKS if target.is_cpu else _GPU_CHUNKS)]


def _extent(now: int, usual: Sequence[int]) -> Extent:
    return Extent(now, next((each for each in usual if now <= each), usual[-1]))


def _moved(tensor: Tensor, source: Shard, target: Shard) -> Tensor:
    return tensor if source is target else target.workspace.upload(source.workspace.download(tensor))
