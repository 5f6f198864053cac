"""A language model's decoder as an `openvino.Model`, with its cache as state or, at fixed shapes, as inputs."""

import math
from functools import cache, partial
from typing import Any

from clinfer.errors import InputError, ModelError
from clinfer.export.openvino.library import Node, integers, literal, ops, ov
from clinfer.export.openvino.lowering import Lowering, parameter, to_model
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.decoder import Decoder, constants, parts_of
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, INT32, INT64
from clinfer.ir.expr import Size, Symbol
from clinfer.ir.sizes import Scope
from clinfer.ir.value import Value, full, iota, placeholder, where
from clinfer.ir.views import along_axis, narrow
from clinfer.models.sequences import Sequences
from clinfer.models.settings import Attention, LayerSettings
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


class _Step(Sequences):
    """One call of the model. Keys and values are [1, heads, positions, head size], and named by their layer."""

    def __init__(
        self, checkpoint: Checkpoint, ids: Value, positions: Value, key_positions: Value, length: Value
    ) -> None:
        decoder, (outer, blocks), values = Decoder(checkpoint.settings), parts_of(checkpoint), constants()
        if not checkpoint.settings.has_logits or any(_is_beyond_export(each.settings) for each in blocks):
            raise ModelError(f"the export takes only dense decoders with plain attention, unlike '{checkpoint.name}'")
        self.count, self.tokens, self.ids, self.positions, self.lengths = 1, ids.size, ids, positions, length
        self._cached, self._layer = key_positions.size - positions.size, 0
        self.past: dict[str, Value] = {}
        self.new: dict[str, Value] = {}
        self.joined: dict[str, Value] = {}
        self._mask = cache(partial(_mask, along_axis(positions, 0, 2) - key_positions))
        self._tables: dict[Rope, Value] = {}

        x = self.embeddings = decoder.embed(values(outer), self)
        for block in blocks:
            self._layer = block.layer
            x = decoder.apply(block, values(block.tensors), x, self)
        self.logits = decoder.logits(values(outer), x)

    def rope_table(self, rope: Rope) -> Value:
        return self._tables.setdefault(rope, rope.table(self.positions, self.lengths))

    def attend(self, own: Attention, heads: Value, *, sinks: Value | None = None, bias: Value | None = None) -> Value:
        """With keys and values apart, which is how OpenVINO knows a cache."""
        heads = self.by_sequence(heads).permute([0, 2, 1, 3])
        if own.kv_layer is None:
            for name, start in ("keys", 0), ("values", own.kv_heads):
                self._join(f"{name}.{self._layer}", narrow(heads, 1, start, own.kv_heads))
        layer = self._layer if own.kv_layer is None else own.kv_layer
        q, k, v = (
            narrow(heads, 1, heads.shape[1] - own.heads, own.heads),
            self.joined[f"keys.{layer}"],
            self.joined[f"values.{layer}"],
        )
        found = build.attention(
            q, k, v, p.Attention(own.scale, None, own.softcap), bias=self._mask(own.window), sinks=sinks
        )
        return merge_heads(found).reshape([self.tokens, own.heads * own.head_size])

    def _join(self, name: str, new: Value) -> None:
        shape: list[Size] = [*new.shape[:2], self._cached, new.shape[3]]
        self.past[name], self.new[name] = placeholder(f"past_{name}", shape, FLOAT32), new
        self.joined[name] = build.concat([self.past[name], new], 2)


def _is_beyond_export(layer: LayerSettings) -> bool:
    return bool(layer.experts or not isinstance(layer.mixer, Attention) or layer.mixer.latent or layer.mixer.indexer)


def _mask(ages: Value, window: int | None) -> Value:
    return where((ages >= 0) & (ages < window) if window else ages >= 0, full([], 0, FLOAT32), -math.inf)


def _variable(name: str, past: Value) -> Any:
    info = ov.op.util.VariableInfo()
    info.data_shape = ov.PartialShape([size if isinstance(size, int) else -1 for size in past.shape])
    info.data_type, info.variable_id = ov.Type.f32, name
    return ov.op.util.Variable(info)


def _empty(past: Value) -> Node:
    return ops.broadcast(literal(0, FLOAT32), integers([size if isinstance(size, int) else 0 for size in past.shape]))
