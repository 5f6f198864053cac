"""From a file's names for tensors to the families' names for weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.formats import Stored, as_f32
from clinfer.models.settings import Settings


@dataclass(frozen=True)
class Naming:
    pattern: re.Pattern[str]  # finds the layer, the module, and whether it is a bias
    layer_prefix: str  # with {} for the number
    modules: Mapping[str, str]

    def read(self, model: str, tensors: Mapping[str, Stored]) -> dict[Name, Stored]:
        named: dict[Name, Stored] = {}
        for spelled, tensor in tensors.items():
            parts = self.pattern.fullmatch(spelled)
            if not parts or parts["module"] not in self.modules:
                raise ModelError(f"'{model}' has the tensor {spelled!r:.80}, which clinfer does not know")
            layer = int(parts["layer"]) if parts["layer"] else None
            name = layer, self.modules[parts["module"]] + (parts["bias"] or "")
            if name in named:
                raise ModelError(f"'{model}' has the tensor {spelled!r:.80} under two names")
            named[name] = tensor
        return named

    def spell(self, name: Name) -> str:
        layer, (ours, _, bias) = name[0], name[1].partition(".")
        module = next((theirs for theirs, each in self.modules.items() if each == ours), ours)
        return f"{'' if layer is None else self.layer_prefix.format(layer)}{module}.{bias or 'weight'}"

    def vocabulary(self, model: str, tensors: Mapping[Name, Stored]) -> int:
        if (None, "embeddings") not in tensors:
            raise ModelError(f"'{model}' lacks the tensor {self.spell((None, 'embeddings'))!r}")
        return tensors[None, "embeddings"].shape[0]


def require_layers(model: str, count: int, tensors: Mapping[Name, Stored]) -> None:
    layers = {layer for layer, _ in tensors if layer is not None}
    if len(layers) != count or max(layers) >= count:
        raise ModelError(f"'{model}' should have {count} layers, but has tensors for {len(layers)}")


def unfused(tensors: Mapping[Name, Stored], settings: Settings) -> dict[Name, Stored]:
    """Cuts up the tensors that hold several projections, one after another. A misfit shows in the parts' shapes."""
    found = dict(tensors)
    for (layer, name), whole in tensors.items():
        if layer is None:
            continue
        own, (module, dot, bias) = settings.layers[layer], name.partition(".")
        keys = own.kv_heads * own.head_size
        if module == "qkv":
            rows = {"query": own.heads * own.head_size, "key": keys, "value": keys}
        else:
            rows = {"gate": own.hidden, "up": own.hidden} if module == "gate_up" else {}
        if rows and not any((layer, part + dot + bias) in tensors for part in rows):
            del found[layer, name]
            names = ((layer, part + dot + bias) for part in rows)
            found.update(zip(names, _split(whole, np.cumsum(list(rows.values()))[:-1].tolist()), strict=True))
    return found


def _split(whole: Stored, cuts: list[int]) -> list[Stored]:
    if len(whole.shape) == 1:
        return list(map(as_f32, np.split(whole.decoded(), cuts)))
    return [replace(whole, data=part) for part in np.split(whole.data, cuts)]
