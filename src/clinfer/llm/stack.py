"""The launches of a model's blocks for a batch. Equal blocks are compiled once, and repeated on other memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from clinfer import compiler
from clinfer.frontends.checkpoints.decoder import Block, Decoder, Values
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, DType
from clinfer.ir.expr import Size
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.value import Value, placeholder
from clinfer.kernels import chain
from clinfer.kernels.group import scratch
from clinfer.kernels.launch import Launch
from clinfer.llm.batch import Batch
from clinfer.llm.paging import Paged, buffer_name
from clinfer.llm.residents import buffers_of
from clinfer.nn.rope import Rope
from clinfer.passes.projections import pieces_of
from clinfer.runtime.target import Target


class _Compiled(NamedTuple):
    launches: Sequence[Launch]
    result: Value
    ropes: dict[Rope, Value]
    inputs: list[Value]  # all that the launches take from outside
    own: list[str]  # the names of those that belong to the block


@dataclass
class Stack:
    decoder: Decoder
    batch: Batch
    sizes: dict[object, Size]  # of the cache's pools
    cache_type: DType
    target: Target
    observe: compiler.Observer | None = None
    _compiled: dict[Hashable, _Compiled] = field(default_factory=dict)

    def embed(self, weights: Values) -> tuple[Value, list[Launch]]:
        (x,), launches = self._lower([self.decoder.embed(weights, self._paged(None))], "embeddings")
        return x, launches

    def apply(self, blocks: Mapping[Block, Values], x: Value, embeddings: Value) -> tuple[Value, list[Launch]]:
        layers, tables, table_launches = dict[int, list[Launch]](), dict[Rope, Value](), list[Launch]()
        for block, weights in blocks.items():
            formats = (getattr(piece.op, "format", 0) for each in weights.values() for piece in pieces_of(each))
            if (form := (block.form, *weights, *formats)) not in self._compiled:
                self._compiled[form] = self._compile(block, weights, x)
            compiled = self._compiled[form]
            for rope in (each for each in compiled.ropes if each not in tables):
                (tables[rope],), launches = self._lower([rope.table(self.batch.positions, self.batch.lengths)], "RoPE")
                table_launches += launches

            given = {"x": x, "embeddings": embeddings} | {_name(each): tables[x] for x, each in compiled.ropes.items()}
            names = dict(zip(compiled.own, _own_names(block, weights), strict=True))
            others = {compiled.result: (x := scratch(x.shape, FLOAT32))}
            for each in compiled.inputs:
                name = _name(each)
                others[each] = (
                    placeholder(names[name], each.shape, each.dtype) if name in names else given.get(name, each)
                )
            layers.setdefault(block.layer, []).extend(launch.using(others) for launch in compiled.launches)
        return x, self._chained([table_launches, *layers.values()])

    def _chained(self, stages: list[list[Launch]]) -> list[Launch]:
        """Only for decoding. A prompt's launches are long, so chains would just be more programs to build."""
        launches = [launch for stage in stages for launch in stage]
        if self.batch.tokens != 1:
            return launches
        # A GPU's chains end at each attention, so they are equal even if they run on into the next layer.
        return [x for stage in (stages if self.target.is_cpu else [launches]) for x in chain.join(stage, self.target)]

    def _compile(self, block: Block, weights: Values, like: Value) -> _Compiled:
        """Its weights are named by their places, since two may be one buffer in this block but not in others."""
        names: dict[str, None] = {}

        def by_place(weight: Value) -> Value:
            own = {x: placeholder(f"w{len(names) + n}", x.shape, x.dtype) for n, x in enumerate(buffers_of(weight))}
            names.update(dict.fromkeys(map(_name, own.values())))
            return Graph((weight,)).rewrite(lambda value, original: own.get(original, value)).outputs[0]

        placed, paged = {request: by_place(each) for request, each in weights.items()}, self._paged(block)
        y = self.decoder.apply(block, placed, placeholder("x", like.shape, FLOAT32), paged)
        (y, *_), launches = self._lower([y, *paged.writes], "attention" if block.half == "mix" else "feed-forward")
        operands = (each for launch in launches for each in launch.reads + launch.writes)
        inputs = [each for each in dict.fromkeys(operands) if isinstance(each.op, p.Input)]
        return _Compiled(launches, y, paged.tables, inputs, [*names, *_own_names(block, {})])

    def _paged(self, block: Block | None) -> Paged:
        return Paged(self.batch, self.decoder.settings.width, block, self.sizes, self.cache_type)

    def _lower(self, outputs: list[Value], origin: str) -> tuple[Sequence[Value], list[Launch]]:
        attribute(outputs, origin)
        return compiler.lower(Graph(tuple(outputs)), self.target, observe=self.observe)


def _own_names(block: Block, weights: Values) -> list[str]:
    buffers = (_name(buffer) for weight in weights.values() for buffer in buffers_of(weight))
    return [*buffers, *(buffer_name(block.layer, name) for name in (*block.rows, *block.states))]


def _name(value: Value) -> str:
    assert isinstance(value.op, p.Input)
    return value.op.name
