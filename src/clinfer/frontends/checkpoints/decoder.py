"""A checkpoint's family, applied to its tensors: what each part of the model takes and keeps, and their values."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint
from clinfer.frontends.checkpoints.tensors import Tensor, stored
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.value import Value, constant, placeholder
from clinfer.models import FAMILIES
from clinfer.models.layer import Layer
from clinfer.models.sequences import Sequences
from clinfer.models.settings import Attention, LayerSettings, Settings
from clinfer.models.weights import Request, Source, Weights
from clinfer.nn.rope import Rope

Tensors: TypeAlias = Mapping[Request, tuple[Tensor, ...]]
Values: TypeAlias = Mapping[Request, Value]


@dataclass(frozen=True, eq=False)
class Block:
    """Half of a layer."""

    layer: int
    half: Literal["mix", "feed"]
    settings: LayerSettings
    tensors: Tensors = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)  # the elements that it keeps for each token, by name
    states: dict[str, int] = field(default_factory=dict)  # and those for each sequence

    @property
    def form(self) -> Hashable:
        """All the settings that it depends on."""
        return self.settings.mixer if self.half == "mix" else (self.settings.hidden, self.settings.experts)

    @property
    def kv_layer(self) -> int | None:
        mixer = self.settings.mixer
        return mixer.kv_layer if self.half == "mix" and isinstance(mixer, Attention) else None


@dataclass(frozen=True)
class Decoder:
    """The model as functions of the weights' values."""

    settings: Settings

    def embed(self, weights: Values | Source, sequences: Sequences) -> Value:
        return FAMILIES[self.settings.family].embed(Weights(self.settings, _source(weights)), sequences)

    def apply(self, block: Block, weights: Values | Source, x: Value, sequences: Sequences) -> Value:
        family, layer = (
            FAMILIES[self.settings.family],
            Layer(self.settings, block.settings, _source(weights), sequences),
        )
        return family.mix(layer, x) if block.half == "mix" else family.feed(layer, x)

    def finish(self, weights: Values | Source, x: Value) -> Value:
        return FAMILIES[self.settings.family].finish(Weights(self.settings, _source(weights)), x)

    def logits(self, weights: Values | Source, x: Value) -> Value:
        return FAMILIES[self.settings.family].logits(Weights(self.settings, _source(weights)), self.finish(weights, x))


def _source(values: Values | Source) -> Source:
    if isinstance(values, Source):
        return values
    return Source({each.name for request in values for each in request}.__contains__, values.__getitem__)


def value_of(is_packed: bool, shape: tuple[int, ...], tensors: tuple[Tensor, ...]) -> Value:
    if is_packed:
        return stored(tensors[0]).value()
    return constant(np.concatenate([each.decoded().ravel() for each in tensors]).reshape(-1, *shape[1:]))


def constants() -> Callable[[Tensors], Values]:
    """Makes values of a model's parts. Tied weights are one value."""
    value = cache(value_of)
    return lambda part: {x: value(x[0].is_packed, x[0].shape, tensors) for x, tensors in part.items()}


def parts_of(checkpoint: Checkpoint) -> tuple[Tensors, list[Block]]:
    """What the family takes outside the layers, and their blocks. Every tensor must fit, and none be left over."""
    settings, decoder = checkpoint.settings, Decoder(checkpoint.settings)
    groups = defaultdict[int | None, dict[str, Tensor]](dict)
    for (layer, name), tensor in checkpoint.tensors.items():
        groups[layer][name] = tensor
    outer = _Asking(checkpoint, None, groups[None])
    x = decoder.embed(outer.source, _StandIn(settings, {}, {}))
    (decoder.logits if settings.has_logits else decoder.finish)(outer.source, x)
    outer.require_all_taken()

    blocks, known = [], dict[Hashable, list[Block]]()
    for layer, own in enumerate(settings.layers):
        tensors = groups[layer]
        if (form := (own, *((name, each.shape) for name, each in tensors.items()))) not in known:
            asking, known[form] = _Asking(checkpoint, layer, tensors), []
            for block in Block(layer, "mix", own), Block(layer, "feed", own):
                decoder.apply(block, asking.source, x, _StandIn(settings, block.rows, block.states))
                known[form].append(replace(block, tensors=asking.taken()))
            asking.require_all_taken()
        for block in known[form]:
            found = {request: tuple(tensors[each.name] for each in request) for request in block.tensors}
            blocks.append(replace(block, layer=layer, tensors=found))
    return outer.taken(), blocks


class _Asking:
    """Gives stand-ins for weights, and notes and checks what was asked for."""

    def __init__(self, checkpoint: Checkpoint, layer: int | None, tensors: Mapping[str, Tensor]) -> None:
        self._checkpoint, self._layer, self._tensors = checkpoint, layer, tensors
        self._left, self._taken = set(tensors), dict[Request, tuple[Tensor, ...]]()

    @property
    def source(self) -> Source:
        return Source(self._tensors.__contains__, self._give)

    def taken(self) -> Tensors:
        """Since it was last asked."""
        taken, self._taken = self._taken, {}
        return taken

    def require_all_taken(self) -> None:
        """A tensor that is left over belongs to a variant, which would run and give nonsense."""
        if self._left:
            raise self._error(
                f"has the tensor {{}}, which a {self._checkpoint.settings.family} model does not", min(self._left)
            )

    def _give(self, request: Request) -> Value:
        for name, shape, is_packed in request:
            if name not in self._tensors:
                raise self._error("lacks the tensor {}", name)
            found = self._tensors[name].shape
            if found != shape and (is_packed or math.prod(found) != math.prod(shape) or found[-1] not in (*shape, 1)):
                raise self._error(f"has {{}} of shape {list(found)}, but its settings call for {list(shape)}", name)
            self._left.discard(name)
        self._taken[request] = tuple(self._tensors[each.name] for each in request)
        return placeholder("", [sum(each.shape[0] for each in request), *request[0].shape[1:]], FLOAT32)

    def _error(self, problem: str, name: str) -> ModelError:
        spelled = repr(self._checkpoint.spell((self._layer, name)))
        return ModelError(f"'{self._checkpoint.name}' {problem.format(spelled)}")


class _StandIn(Sequences):
    """One token, only to see what a block keeps."""

    def __init__(self, settings: Settings, rows: dict[str, int], states: dict[str, int]) -> None:
        self.count = self.tokens = 1
        self.ids = self.positions = self.lengths = placeholder("", [1], INT32)
        self.ends = self.marks = placeholder("", [1, 1], INT32)
        self.embeddings = placeholder("", [1, settings.width], FLOAT32)
        self._rows, self._states = rows, states

    def rope_table(self, rope: Rope) -> Value:
        return placeholder("", [1, 2, rope.head_size], FLOAT32)

    def extend(self, name: str, heads: Value, kept: int) -> tuple[Value, Value]:
        _, count, size = map(int, heads.shape)
        self._rows[name] = kept * size
        return placeholder("", [1, count - kept, size], FLOAT32), self.recall(0, name, kept, size)

    def recall(self, layer: int, name: str, kept: int, size: int) -> Value:
        return placeholder("", [1, 16, kept, size], FLOAT32)

    def state(self, name: str, *shape: int) -> Value:
        self._states[name] = math.prod(shape)
        return placeholder("", [1, *shape], FLOAT32)

    def keep(self, name: str, states: Value) -> None:
        assert states.size == self._states[name]
