"""A plan for all of a decoder's layers. Equal layers are compiled once, and their launches repeated on other memory."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from clinfer import compiler
from clinfer.frontends.gguf.decoder import Decoder, Layer, Weights, as_constants
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT16, FLOAT32, INT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value, iota, placeholder
from clinfer.ir.views import base_of, narrow
from clinfer.kernels.group import scratch
from clinfer.passes import projections, split_weights
from clinfer.runtime.launch import Launch, stored_as
from clinfer.runtime.plan import Plan
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Workspace


def count(scope: Scope, now: int) -> Size:
    """A size that may be 0 or 1 too. Its symbol is `as_symbol` of it."""
    return scope.symbol(as_symbol(now)) - LEAST_SYMBOL


def as_symbol(number: int) -> int:
    return number + LEAST_SYMBOL


def cache_shape(decoder: Decoder) -> tuple[int, int, int]:
    """Of one layer. The room after the context is for the last token's queries."""
    kept = 2 * decoder.shared_heads
    return decoder.context + ceil_div(decoder.heads, kept), kept, decoder.head_size


def stored_parts(weights: Weights) -> list[Value]:
    """The buffers that hold packed weights."""
    fields = (each.inputs if isinstance(each.op, p.Dequantize) else [each] for each in _pieces(weights))
    return [base_of(field) for group in fields for field in group if field.size]


def _pieces(weights: Weights) -> list[Value]:
    return [piece for each in weights.values() for piece in projections.pieces_of(each)]


def _packed(weights: Weights, target: Target) -> Weights:
    graph = projections.run(split_weights.run(Graph(tuple(weights.values())), target), target)
    return dict(zip(weights, graph.outputs, strict=True))


@dataclass(frozen=True)
class _Compiled:
    launches: Sequence[Launch]
    operands: Sequence[Value]  # the placeholders: input, result, turns, cache, and the weights' buffers


class Stack:
    def __init__(self, decoder: Decoder, workspace: Workspace) -> None:
        self._decoder, self._workspace = decoder, workspace
        self.input_weights, self.output_weights, *self.layer_weights = (
            _packed(as_constants(each), workspace.target)
            for each in (decoder.input_tensors, decoder.output_tensors, *(layer.tensors for layer in decoder.layers))
        )

    def plan(self, rows: int) -> Plan:
        """From a chunk's ids and each layer's cache to the last layer's output, tuned for this many rows.

        Its symbols are the past length and the rows. For one row, the id is a symbol instead, which saves a copy.
        """
        decoder, scope, target = self._decoder, Scope(), self._workspace.target
        past = count(scope, decoder.context // 2)
        if rows == 1:
            ids, table = placeholder("ids", [1], INT32), self.input_weights["embeddings"]
            x = decoder.scale_embeddings(narrow(table, 0, count(scope, 1), 1))
        else:
            ids = placeholder("ids", [scope.symbol(rows)], INT32)
            x = decoder.embed(self.input_weights, ids)
        ropes = list(dict.fromkeys(layer.rope for layer in decoder.layers))
        starts = x, *(rope.turns(iota(ids.size, INT32) + past) for rope in ropes)
        attribute(starts, "embeddings")
        (x, *turns), launches = compiler.lower(Graph(starts), target)

        caches, compiled = list[Value](), dict[Hashable, _Compiled]()
        for layer, weights in zip(decoder.layers, self.layer_weights, strict=True):
            own_turns, y = turns[ropes.index(layer.rope)], scratch(x.shape, FLOAT32)
            form = layer.rope, layer.window, *weights, *(getattr(each.op, "format", None) for each in _pieces(weights))
            if form not in compiled:
                compiled[form] = self._compile(layer, weights, x, own_turns, past)
            caches.append(placeholder(f"cache{len(caches)}", cache_shape(decoder), FLOAT16))
            own = dict(zip(compiled[form].operands, [x, y, own_turns, caches[-1], *stored_parts(weights)], strict=True))
            launches += [launch.using(own) for launch in compiled[form].launches]
            x = y
        return Plan(launches, [ids, *caches], [x], scope, self._workspace)

    def _compile(self, layer: Layer, weights: Weights, x: Value, turns: Value, past: Size) -> _Compiled:
        decoder, rows = self._decoder, x.shape[0]
        parts = {
            part: placeholder(f"w{n}", part.shape, stored_as(part)) for n, part in enumerate(stored_parts(weights))
        }
        fed = Graph(tuple(weights.values())).rewrite(lambda value, original: parts.get(original, value))
        x, turns = placeholder("x", x.shape, FLOAT32), placeholder("turns", turns.shape, FLOAT32)
        cache = placeholder("cache", cache_shape(decoder), FLOAT16)
        _, kept, size = cache.shape

        def attend(heads: Value) -> Value:
            new, queries = decoder.split(heads)
            # One token's queries follow its keys and values into the cache, so that a single launch makes all three.
            written = build.overwrite(cache, heads if rows == 1 else new, past * kept * size)
            if rows == 1:
                all_heads = written.reshape([1, written.shape[0] * kept, size])
                queries = narrow(all_heads, 1, (past + 1) * kept, decoder.heads)
            return decoder.attention(layer, queries, narrow(written, 0, 0, past + rows), past)

        y = decoder.apply_layer(layer, dict(zip(weights, fed.outputs, strict=True)), x, turns, attend)
        attribute([y], "layer")
        (y,), launches = compiler.lower(Graph((y,)), self._workspace.target)
        return _Compiled(launches, [x, y, turns, cache, *parts.values()])
