"""The launches of all of a model's layers for a batch. Equal layers are compiled once, and repeated on other memory."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clinfer import compiler
from clinfer.frontends.checkpoints.decoder import Decoder, Values
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, FLOAT32, DType
from clinfer.ir.expr import Size
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.value import Value, apply, placeholder, where
from clinfer.ir.views import narrow
from clinfer.kernels.group import scratch
from clinfer.kernels.launch import Launch
from clinfer.llm.batch import Batch, Places
from clinfer.llm.cache import BLOCK, Window
from clinfer.llm.residents import buffers_of
from clinfer.models.layer import split_heads
from clinfer.models.settings import LayerSettings
from clinfer.nn.indexing import take
from clinfer.passes.projections import pieces_of
from clinfer.runtime.target import Target


def cache_name(layer: int) -> str:
    return f"cache{layer}"


@dataclass(frozen=True)
class _Compiled:
    launches: Sequence[Launch]
    operands: Sequence[Value]  # the input, the result, the RoPE table, the cache, and the weights' buffers


@dataclass(frozen=True)
class Stack:
    decoder: Decoder
    weights: Sequence[Values]  # those outside the layers, and then each layer's
    cache_type: DType
    target: Target
    observe: compiler.Observer | None = None

    def lower(self, batch: Batch, blocks: Mapping[Window, Size]) -> tuple[Value, list[Launch]]:
        """The last layer's output, and the launches that lead to it. Each pool of the cache has so many `blocks`."""
        layers, (outer, *inner) = self.decoder.settings.layers, self.weights
        ropes = list(dict.fromkeys(layer.rope for layer in layers))
        starts = self.decoder.embed(outer, batch.ids), *(rope.table(batch.positions, batch.lengths) for rope in ropes)
        attribute(starts, "embeddings")
        (x, *tables), launches = compiler.lower(Graph(starts), self.target, observe=self.observe)

        compiled: dict[Hashable, _Compiled] = {}
        for number, (layer, weights) in enumerate(zip(layers, inner, strict=True)):
            shape = [blocks[layer.window] * BLOCK, 2 * layer.kv_heads, layer.head_size]
            cache = placeholder(cache_name(number), shape, self.cache_type, is_state=True)
            form = layer, *weights, *(getattr(x.op, "format", 0) for each in weights.values() for x in pieces_of(each))
            if form not in compiled:
                compiled[form] = self._compile(layer, weights, cache, batch)
            y = scratch(x.shape, FLOAT32)
            operands = [x, y, tables[ropes.index(layer.rope)], cache, *_buffers(weights)]
            own = dict(zip(compiled[form].operands, operands, strict=True))
            launches += [launch.using(own) for launch in compiled[form].launches]
            x = y
        return x, launches

    def _compile(self, layer: LayerSettings, weights: Values, cache: Value, batch: Batch) -> _Compiled:
        x = placeholder("x", [batch.ids.size, self.decoder.settings.width], FLOAT32)
        table = placeholder("rope", [batch.ids.size, 2, layer.head_size], FLOAT32)
        places = batch.places[layer.window]
        y = self.decoder.layer(layer, weights, x, table, lambda heads: _attend(layer, heads, cache, places))
        attribute([y], "layer")
        (y,), launches = compiler.lower(Graph((y,)), self.target, observe=self.observe)
        return _Compiled(launches, [x, y, table, cache, *_buffers(weights)])


def _buffers(weights: Values) -> list[Value]:
    return [buffer for weight in weights.values() for buffer in buffers_of(weight)]


def _attend(layer: LayerSettings, heads: Value, cache: Value, places: Places) -> Value:
    """Writes the new keys and values into the cache, and reads each sequence's through its table of blocks."""
    (sequences, tokens), (slots, kept, size) = places.ends.shape, cache.shape
    if cache.dtype == FLOAT16:  # an infinite key could get a weight of 0 and go unnoticed, but a NaN reaches the logits
        heads = where(apply("abs", heads) > float(np.finfo(FLOAT16).max), math.nan, heads)
    new, queries = split_heads(heads.copy(), layer)
    written = build.write(cache, places.slots.reshape([new.shape[0], 1, 1]), new, 0, drops=True)
    blocks = take(written.reshape([slots // BLOCK, BLOCK, kept, size]), places.tables, 0, clamps=True)
    seen = build.inline(blocks, written, places.tables).reshape([sequences, places.tables.shape[1] * BLOCK, kept, size])
    keys, values = (narrow(seen, 2, start, layer.kv_heads) for start in (0, layer.kv_heads))
    q, k, v = (x.permute([0, 2, 1, 3]) for x in (queries.reshape([sequences, tokens, layer.heads, size]), keys, values))
    found = build.attention(q, k, v, p.Attention(layer.scale, layer.window), ends=places.ends)
    return found.permute([0, 2, 1, 3]).reshape([sequences * tokens, layer.heads * size])
