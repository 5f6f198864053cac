"""One step of a model over a batch: through its blocks, on whichever devices hold them."""

import itertools
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

from clinfer.compiler import Draft
from clinfer.frontends.checkpoints.decoder import Block, Decoder, Values
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import placeholder
from clinfer.kernels.project.sharing import MOST_SEPARATE_ROWS
from clinfer.llm import batch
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
GPU_SEQUENCES = (1, 4, 8, 16, 32, 64, MOST_SEQUENCES)
CPU_SEQUENCES = (*range(1, MOST_SEPARATE_ROWS + 1), 8, 32, MOST_SEQUENCES)
GPU_CHUNKS, _CPU_CHUNKS = (1, 32, 128, CHUNK), (1, CHUNK)
_TEXTS, _TEXT_LENGTH = 16, 64
_USUAL_BLOCKS = 128


class _Segment(NamedTuple):
    """Blocks that follow each other on one device."""

    shard: Shard
    blocks: dict[Block, Values]


class Step:
    def __init__(self, decoder: Decoder, shards: Sequence[Shard], record: Record) -> None:
        self._decoder, self.shards, self._record = decoder, shards, record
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

    @property
    def runs_ahead(self) -> bool:
        """Whether it gains by starting before the host has seen the last step's tokens. A CPU has no core to spare."""
        return len(self.shards) == 1 and not self._home.workspace.target.is_cpu

    def start(self, arithmetic: Arithmetic, identity: str | None) -> None:
        self._cache_type = arithmetic.cache_type
        for number, shard in enumerate(self.shards):
            shard.start(arithmetic, identity and f"{identity} {number}")

    def resize(self, pool: object, count: int) -> None:
        """Gives a pool of the cache that many blocks or slots."""
        for shard in self.shards:
            shard.resize(pool, count)
        self._pools[pool] = count

    def run(self, works: Sequence[Work], ids: Tensor | None = None) -> Tensor:
        """Brings the cache up to these tokens, and gives the last block's output for them.

        Where it `runs_ahead`, their `ids` may be on the device only.
        """
        numbers, widths = batch.pack(works, self._layout)
        for shard in self.shards:
            shard.workspace.fill(batch.RESIDENT, numbers)
        if ids:
            self._home.workspace.overwrite(batch.RESIDENT, ids)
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
            rows = rows_of(works, shard.workspace.target)
            key = number, *(each.usual for each in rows)
            inputs, source = shard.run(key, partial(self._trace, shard, key[1:]), [*rows, *sizes], inputs), shard
            embeddings.setdefault(self._home, inputs[0])
        return _moved(inputs[0], source, self._home)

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


def rows_of(works: Sequence[Work], target: Target) -> list[Extent]:
    """The sequences, and the tokens of each."""
    count, tokens = len(works), max(each.size for each in works)
    if count > 1 and tokens > 1:
        return [Extent(count, _TEXTS), Extent(tokens, _TEXT_LENGTH)]
    return [sequences_of(count, target), Extent.among(tokens, _CPU_CHUNKS if target.is_cpu else GPU_CHUNKS)]


def sequences_of(count: int, target: Target) -> Extent:
    return Extent.among(count, CPU_SEQUENCES if target.is_cpu else GPU_SEQUENCES)


def _moved(tensor: Tensor, source: Shard, target: Shard) -> Tensor:
    return tensor if source is target else target.workspace.upload(source.workspace.download(tensor))
