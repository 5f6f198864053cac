"""A checkpoint's family, applied to its tensors: which of them each part of the model takes, and their values."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Name, Tensor
from clinfer.ir.dtypes import FLOAT32, INT32
from clinfer.ir.value import Value, constant, placeholder
from clinfer.models import FAMILIES
from clinfer.models.layer import Attend, Layer
from clinfer.models.settings import LayerSettings, Settings
from clinfer.models.weights import Request, Source, Weights

Values = Mapping[Request, Value]


@dataclass(frozen=True)
class Decoder:
    """The model as functions of the weights' values."""

    settings: Settings

    def embed(self, weights: Values, ids: Value) -> Value:
        return FAMILIES[self.settings.family].embed(Weights(self.settings, _source(weights)), ids)

    def layer(self, own: LayerSettings, weights: Values, x: Value, rope_table: Value, attend: Attend) -> Value:
        return FAMILIES[self.settings.family].layer(Layer(self.settings, own, _source(weights), rope_table, attend), x)

    def logits(self, weights: Values, x: Value) -> Value:
        return FAMILIES[self.settings.family].logits(Weights(self.settings, _source(weights)), x)


def _source(values: Values) -> Source:
    return Source({each.name for request in values for each in request}.__contains__, values.__getitem__)


def value_of(tensors: tuple[Tensor, ...]) -> Value:
    """A matrix stays packed, and vectors are joined as float32."""
    if len(tensors[0].shape) > 1:
        return tensors[0].value()
    return constant(np.concatenate([each.decoded() for each in tensors]))


def tensors_of(checkpoint: Checkpoint) -> list[dict[Request, tuple[Tensor, ...]]]:
    """What the family takes outside the layers, and then in each. Every tensor must fit, and none be left over."""
    settings, groups = checkpoint.settings, defaultdict[int | None, dict[str, Tensor]](dict)
    for (layer, name), tensor in checkpoint.tensors.items():
        groups[layer][name] = tensor
    found, asked = [], dict[Hashable, list[Request]]()
    for layer, own in (None, None), *enumerate(settings.layers):
        tensors = groups[layer]
        if (form := (own, *((name, each.shape) for name, each in tensors.items()))) not in asked:
            asked[form] = _requests(checkpoint, layer, tensors, partial(_apply, settings, own))
        found.append({request: tuple(tensors[each.name] for each in request) for request in asked[form]})
    return found


def constants_of(checkpoint: Checkpoint) -> list[Values]:
    """Like `tensors_of`, as values. Tied weights are one value."""
    value = cache(value_of)
    return [{request: value(each) for request, each in part.items()} for part in tensors_of(checkpoint)]


def _apply(settings: Settings, own: LayerSettings | None, source: Source) -> Value:
    """A part of the model, for one token, only to see what it asks for."""
    family = FAMILIES[settings.family]
    if own is None:
        weights = Weights(settings, source)
        return family.logits(weights, family.embed(weights, placeholder("ids", [1], INT32)))
    shapes = [1, settings.width], [1, 2, own.head_size], [1, own.heads * own.head_size]
    x, table, found = (placeholder("", shape, FLOAT32) for shape in shapes)
    return family.layer(Layer(settings, own, source, table, lambda _: found), x)


def _requests(
    checkpoint: Checkpoint, layer: int | None, tensors: Mapping[str, Tensor], apply: Callable[[Source], Value]
) -> list[Request]:
    requests: dict[Request, None] = {}

    def error(problem: str, name: Name) -> ModelError:
        return ModelError(f"'{checkpoint.name}' {problem.format(repr(checkpoint.spell(name)))}")

    def give(request: Request) -> Value:
        for name, shape in request:
            if name not in tensors:
                raise error("lacks the tensor {}", (layer, name))
            if (found := tensors[name].shape) != shape:
                raise error(f"has {{}} of shape {list(found)}, but its settings call for {list(shape)}", (layer, name))
        requests[request] = None
        return placeholder("", [sum(each.shape[0] for each in request), *request[0].shape[1:]], FLOAT32)

    apply(Source(tensors.__contains__, give))
    if left := tensors.keys() - {each.name for request in requests for each in request}:
        # It belongs to a variant, which would run and give nonsense.
        raise error(f"has the tensor {{}}, which a {checkpoint.settings.family} model does not", (layer, min(left)))
    return list(requests)
