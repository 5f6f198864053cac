"""A language model's decoder as an `openvino.Model`, with its cache as state or, at fixed shapes, as inputs."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from clinfer.errors import InputError
from clinfer.export.openvino.library import Node, integers, literal, ops, ov
from clinfer.export.openvino.lowering import Lowering, parameter, to_model
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.decoder import Decoder, constants_of
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT32, INT64
from clinfer.ir.expr import Size, Symbol
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value, full, iota, placeholder, where
from clinfer.ir.views import along_axis, narrow
from clinfer.models.layer import split_heads
from clinfer.models.settings import LayerSettings
from clinfer.nn.attention import merge_heads
from clinfer.nn.rope import Rope

CONTEXT = 4096  # unless one is given


def with_state(checkpoint: Checkpoint) -> Any:
    """From `input_ids` of any length to their `logits`. Each call goes on from the one before."""
    scope = Scope()
    count, past = Symbol("count", 3, 1, scope).expr, Symbol("past", 5, 0, scope).expr
    ids = placeholder("input_ids", [count], INT64)
    step = _Step(checkpoint, ids, iota(count) + past, iota(past + count), full([1], past + count, INT64))
    assert not scope.guards, "one model must serve all lengths"

    tokens = parameter(ids)
    # The CPU plugin appends to a cache in place only if it is read as beam search would read it, by a computed index.
    first = ops.convert(ops.gather(tokens, integers([0]), integers(0)), ov.Type(INT32))
    beam = ops.minimum(ops.abs(first), literal([0], INT32))
    variables = {name: _variable(name, each) for name, each in step.past.items()}
    reads = {
        each: ops.gather(ops.read_value(_empty(each), variables[name]), beam, integers(0))
        for name, each in step.past.items()
    }
    lowering = Lowering({ids: tokens, **reads})
    result = lowering.result("logits", step.logits)
    writes = [ops.assign(lowering.whole(each), variables[name]) for name, each in step.joined.items()]
    return ov.Model([result], writes, [tokens], "clinfer")


def with_fixed_shapes(checkpoint: Checkpoint, count: int, context: int) -> Any:
    """From `count` ids that start at `position`, and the keys and values before it, to logits and their own."""
    context = min(context, checkpoint.settings.context)
    if not 1 <= count <= context:
        raise InputError(f"a call can take from 1 to {context} tokens, which is the context, but not {count}")
    ids, position = placeholder("input_ids", [count], INT64), placeholder("position", [1], INT64)
    is_inside = (position >= 0) & (position <= context)
    start = build.require(position, is_inside, "the position is outside the context").cast(INT32)
    positions, slots = iota(count, INT32) + start, iota(context, INT32)
    # A slot that is not yet filled counts as later than every query.
    key_positions = build.concat([where(slots < start, slots, start + count), positions], 0)
    step = _Step(checkpoint, ids, positions, key_positions, start + count)
    return to_model([ids, position, *step.past.values()], {"logits": step.logits, **step.new})


class _Step:
    """One call of the model. Keys and values are [1, heads, positions, head size], and named by their layer."""

    def __init__(
        self, checkpoint: Checkpoint, ids: Value, positions: Value, key_positions: Value, length: Value
    ) -> None:
        decoder, (outer, *inner) = Decoder(checkpoint.settings), constants_of(checkpoint)
        self._cached = key_positions.size - positions.size
        self.past: dict[str, Value] = {}
        self.new: dict[str, Value] = {}
        self.joined: dict[str, Value] = {}
        self._mask = cache(partial(_mask, along_axis(positions, 0, 2) - key_positions))
        table: Callable[[Rope], Value] = cache(lambda rope: rope.table(positions, length))

        x = decoder.embed(outer, ids)
        for number, (layer, weights) in enumerate(zip(checkpoint.settings.layers, inner, strict=True)):
            x = decoder.layer(layer, weights, x, table(layer.rope), partial(self._attend, number, layer))
        self.logits = decoder.logits(outer, x)

    def _attend(self, number: int, layer: LayerSettings, heads: Value) -> Value:
        kept, queries = (each.reshape([1, *each.shape]).permute([0, 2, 1, 3]) for each in split_heads(heads, layer))
        keys = self._join(f"keys.{number}", narrow(kept, 1, 0, layer.kv_heads))
        values = self._join(f"values.{number}", narrow(kept, 1, layer.kv_heads, layer.kv_heads))
        found = build.attention(queries, keys, values, p.Attention(layer.scale), bias=self._mask(layer.window))
        return merge_heads(found).reshape([heads.shape[0], layer.heads * layer.head_size])

    def _join(self, name: str, new: Value) -> Value:
        shape: list[Size] = [*new.shape[:2], self._cached, new.shape[3]]
        self.past[name], self.new[name] = placeholder(f"past_{name}", shape, FLOAT32), new
        self.joined[name] = build.concat([self.past[name], new], 2)
        return self.joined[name]


def _mask(ages: Value, window: int | None) -> Value:
    return where((ages >= 0) & (ages < window) if window else ages >= 0, full([], 0, FLOAT32), -math.inf)


def _variable(name: str, past: Value) -> Any:
    info = ov.op.util.VariableInfo()
    info.data_shape = ov.PartialShape([size if isinstance(size, int) else -1 for size in past.shape])
    info.data_type, info.variable_id = ov.Type.f32, name
    return ov.op.util.Variable(info)


def _empty(past: Value) -> Node:
    return ops.broadcast(literal(0, FLOAT32), integers([size if isinstance(size, int) else 0 for size in past.shape]))
