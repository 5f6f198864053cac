"""A language model's decoder as an `openvino.Model`, with its cache as state or, at fixed shapes, as inputs."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from clinfer.errors import InputError
from clinfer.export.openvino.library import Node, integers, literal, ops, ov
from clinfer.export.openvino.lowering import Lowering, parameter, to_model
from clinfer.frontends.gguf.decoder import Decoder, Layer, as_constants
from clinfer.frontends.gguf.rope import Rope
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT32, INT64
from clinfer.ir.expr import Size, Symbol
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value, full, iota, placeholder, where
from clinfer.ir.views import along_axis, narrow
from clinfer.nn.attention import merge_heads


def with_state(decoder: Decoder) -> Any:
    """From `input_ids` of any length to their `logits`. Each call goes on from the one before."""
    scope = Scope()
    count, past = Symbol("count", 3, 1, scope).expr, Symbol("past", 5, 0, scope).expr
    ids = placeholder("input_ids", [count], INT64)
    step = _Step(decoder, ids, iota(count) + past, iota(past + count))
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


def with_fixed_shapes(decoder: Decoder, count: int) -> Any:
    """From `count` ids that start at `position`, and the keys and values before it, to logits and their own."""
    if not 1 <= count <= decoder.context:
        raise InputError(f"a call can take from 1 to {decoder.context} tokens, which is the context, but not {count}")
    ids, position = placeholder("input_ids", [count], INT64), placeholder("position", [1], INT64)
    is_inside = (position >= 0) & (position <= decoder.context)
    start = build.require(position, is_inside, "the position is outside the context").cast(INT32)
    positions, slots = iota(count, INT32) + start, iota(decoder.context, INT32)
    # A slot that is not yet filled counts as later than every query.
    step = _Step(decoder, ids, positions, build.concat([where(slots < start, slots, start + count), positions], 0))
    return to_model([ids, position, *step.past.values()], {"logits": step.logits, **step.new})


class _Step:
    """One call of the decoder. Keys and values are [1, heads, positions, head size], and named by their layer."""

    def __init__(self, decoder: Decoder, ids: Value, positions: Value, key_positions: Value) -> None:
        self._decoder, self._cached = decoder, key_positions.size - positions.size
        self.past: dict[str, Value] = {}
        self.new: dict[str, Value] = {}
        self.joined: dict[str, Value] = {}
        self._mask = cache(partial(_mask, along_axis(positions, 0, 2) - key_positions))
        turns: Callable[[Rope], Value] = cache(lambda rope: rope.turns(positions))

        x = decoder.embed(as_constants(decoder.input_tensors), ids)
        for number, layer in enumerate(decoder.layers):
            attend = partial(self._attend, number, layer)
            x = decoder.apply_layer(layer, as_constants(layer.tensors), x, turns(layer.rope), attend)
        self.logits = decoder.logits(as_constants(decoder.output_tensors), x)

    def _attend(self, number: int, layer: Layer, heads: Value) -> Value:
        kept, queries = (each.reshape([1, *each.shape]).permute([0, 2, 1, 3]) for each in self._decoder.split(heads))
        shared = self._decoder.shared_heads
        keys = self._join(f"keys.{number}", narrow(kept, 1, 0, shared))
        values = self._join(f"values.{number}", narrow(kept, 1, shared, shared))
        op = p.Attention(self._decoder.scale)
        mixed = merge_heads(build.attention(queries, keys, values, self._mask(layer.window), op))
        return mixed.reshape(mixed.shape[1:])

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
