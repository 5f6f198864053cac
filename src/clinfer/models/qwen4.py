"""Qwen 4: Qwen 3.5 with several residual streams (hyper-connections), and attention to what an indexer chooses."""

import math
from collections.abc import Callable
from dataclasses import replace

from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, INT32, INT64
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply, full, iota, where
from clinfer.ir.views import narrow
from clinfer.models.layer import Layer
from clinfer.models.qwen3_5 import Qwen35
from clinfer.models.sequences import Sequences
from clinfer.models.weights import Weights
from clinfer.nn.activations import relu, sigmoid, silu
from clinfer.nn.reductions import mean, rms_norm
from clinfer.nn.sorting import top_k


class Qwen4(Qwen35, name="qwen4"):
    def embed(self, weights: Weights, sequences: Sequences) -> Value:
        return build.concat([super().embed(weights, sequences)] * weights.model.streams, 1)

    def mix(self, layer: Layer, x: Value) -> Value:
        return _connected(layer, "attention_", x, self.attention)

    def feed(self, layer: Layer, x: Value) -> Value:
        return _connected(layer, "ffn_", x, self.feed_forward)

    def finish(self, weights: Weights, x: Value) -> Value:
        return _read(weights, "output_", x)[0]

    def hidden_keys(self, layer: Layer, x: Value) -> Value | None:
        """A query sees its best whole runs, and the run that it is in if that is not yet whole."""
        own, sequences = layer.attention.indexer, layer.sequences
        assert own
        scores = self.index_scores(layer, x)
        (count, tokens, runs), best = scores.shape, own.budget // own.run
        whole = (sequences.ends / own.run).reshape([count, tokens, 1])
        scores = where(iota(runs, INT32) < whole, scores, -math.inf)
        ranked = top_k(
            build.concat([scores, full([count, tokens, best], -math.inf, FLOAT32)], 2), best, 2, largest=True
        )
        least, last = (narrow(each, 2, best - 1, 1) for each in ranked)
        is_chosen = (scores > least) | (apply("equal", scores, least) & (iota(runs, INT64) <= last))
        bias = where(is_chosen | (iota(runs, INT32) >= whole), full([], 0, FLOAT32), -math.inf)
        sequence, _, token, key = axes_of(shape := [count, 1, tokens, runs * own.run])
        return bias.reindex(shape, [sequence, token, key // own.run])

    def index_scores(self, layer: Layer, x: Value) -> Value:
        """[sequences, tokens, runs]. A run's key is the mean of its positions' keys."""
        own, sequences, rows = layer.attention.indexer, layer.sequences, x.shape[0]
        assert own and layer.attention.rope
        rope, size = replace(layer.attention.rope, head_size=own.head_size), own.head_size
        heads = layer.linears(x, index_key=size, index_query=own.heads * size).reshape([rows, 1 + own.heads, size])
        queries, seen = sequences.extend("index", heads, 1)
        queries = rope.rotate(layer.rms_norm("index_query_norm", queries), sequences.rope_table(rope))

        count, runs = sequences.count, seen.shape[1] // own.run
        keys = mean(seen.reshape([count * runs, own.run, size]).cast(FLOAT32), [1])
        starts = (iota(runs, INT32) * own.run).broadcast_to([count, runs]).reshape([count * runs])
        keys = rope.rotate(layer.rms_norm("index_key_norm", keys), rope.table(starts, starts))
        queries = queries.reshape([count, sequences.tokens * own.heads, size])
        products = relu(build.matmul(queries, keys.reshape([count, runs, size]).permute([0, 2, 1])))
        scores = build.reduce("add", products.reshape([count, sequences.tokens, own.heads, runs]), [2])
        return scores.reshape([count, sequences.tokens, runs])


def _connected(layer: Layer, prefix: str, x: Value, block: Callable[[Layer, Value], Value]) -> Value:
    """A block reads a blend of the streams, and each takes its own share of the result."""
    (blend, normed), rows, streams = _read(layer, prefix, x), x.shape[0], layer.model.streams
    shares = sigmoid(layer.linear(f"{prefix}stream_shares", normed, streams) / streams) * 2
    y = block(layer, blend).reshape([rows, 1, layer.model.width]) * shares.reshape([rows, streams, 1])
    return x + y.reshape(x.shape)


def _read(weights: Weights, prefix: str, x: Value) -> tuple[Value, Value]:
    """The blend, and the normed streams side by side."""
    model, rows = weights.model, x.shape[0]
    apart, joined = [rows, model.streams, model.width], model.streams * model.width
    normed = rms_norm(x.reshape(apart), model.epsilon).reshape(x.shape) * weights.weight(f"{prefix}stream_norm", joined)
    narrowed = silu(weights.linear(f"{prefix}stream_down", normed, model.stream_rank) / model.streams)
    gates = sigmoid(weights.linear(f"{prefix}stream_up", narrowed, joined))
    return mean((gates * normed).reshape(apart), [1]).reshape([rows, model.width]), normed
