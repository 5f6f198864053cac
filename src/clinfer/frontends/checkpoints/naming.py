"""From a file's names for tensors to the families' names for weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.tensors import Tensor


@dataclass(frozen=True)
class Naming:
    pattern: re.Pattern[str]  # finds the layer, the module, and whether it is a bias
    layer_prefix: str  # with {} for the number
    modules: Mapping[str, str]

    def with_modules(self, modules: Mapping[str, str]) -> "Naming":
        """Those come first, so that messages spell them."""
        return replace(self, modules={**modules, **self.modules, **modules})

    def read(self, model: str, tensors: Mapping[str, Tensor], depth: int, drafts: int) -> dict[Name, Tensor]:
        """After `depth` layers may come those of a draft model, which are left out."""
        named: dict[Name, Tensor] = {}
        for spelled, tensor in tensors.items():
            parts = self.pattern.fullmatch(spelled)
            layer = int(parts["layer"]) if parts and parts["layer"] else None
            if layer is not None and depth <= layer < depth + drafts:
                continue
            if not parts or parts["module"] not in self.modules:
                raise ModelError(f"'{model}' has the tensor {spelled!r:.80}, which clinfer does not know")
            if (name := (layer, self.modules[parts["module"]] + (parts["bias"] or ""))) in named:
                raise ModelError(f"'{model}' has the tensor {spelled!r:.80} under two names")
            named[name] = tensor
        layers = {layer for layer, _ in named if layer is not None}
        if len(layers) != depth or max(layers) >= depth:
            raise ModelError(f"'{model}' should have {depth} layers, but has tensors for {len(layers)}")
        return named

    def spell(self, name: Name) -> str:
        layer, (ours, _, bias) = name[0], name[1].partition(".")
        module = next((theirs for theirs, each in self.modules.items() if each == ours), ours)
        return f"{'' if layer is None else self.layer_prefix.format(layer)}{module}.{bias or 'weight'}"

    def vocabulary(self, model: str, tensors: Mapping[Name, Tensor]) -> int:
        if (None, "embeddings") not in tensors:
            raise ModelError(f"'{model}' lacks the tensor {self.spell((None, 'embeddings'))!r}")
        return tensors[None, "embeddings"].shape[0]
