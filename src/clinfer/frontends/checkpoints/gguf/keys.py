"""The keys of a GGUF file's architecture. Each is checked as it is taken, and one that is left over is refused."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.gguf.architectures import ARCHITECTURES, Architecture
from clinfer.models.family import FAMILIES, is_builtin

# They repeat what the tensors show, or describe something other than the logits of text. For text, the sections of a
# multimodal RoPE all have the same position.
_HARMLESS = (
    "vocab_size", "tensor_data_layout", "rope.scaling.finetuned", "rope.dimension_sections", "rope.mrope",
    "leading_dense_block_count", "vision.", "audio.", "mm.", "image_token_id", "vision_",
)  # fmt: skip
_NEUTRAL = {"attention.causal": True, "rope.freq_scale": 1, "rope.scaling.yarn_ext_factor": 1}  # others: 0
_FOREIGN = ("prism.",)  # outside the architecture's keys, these change what the weights mean


class Keys:
    def __init__(self, name: str, metadata: Mapping[str, Any]) -> None:
        self._name, self.prefix = name, str(metadata.get("general.architecture"))
        known = {each: Architecture(each) for each in FAMILIES if not is_builtin(each)} | ARCHITECTURES
        if self.prefix not in known:
            raise self.error(f"has the architecture {self.prefix[:40]!r}; clinfer runs {', '.join(sorted(known))}")
        self.architecture, prefix = known[self.prefix], f"{self.prefix}."
        self._own = {key.removeprefix(prefix): each for key, each in metadata.items() if key.startswith(prefix)}
        self._left = set(self._own)
        if foreign := [key for key in metadata if key.startswith(_FOREIGN)]:
            raise self.error(f"has the key {foreign[0]!r:.80}, which is not supported")

    def error(self, problem: str) -> ModelError:
        return ModelError(f"'{self._name}' {problem}")

    def take(self, key: str, default: Any = None) -> Any:
        self._left.discard(key)
        return self._own.get(key, self.architecture.keys.get(key, default))

    def number(self, key: str, default: float | None = None, *, least: float = 0) -> float:
        return self._checked(key, self.take(key, default), least)

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        return int(self.number(key, default, least=least))

    def own_number(self, key: str) -> float:
        """0, unless the architecture has the key. In any other it is left over."""
        return self.number(key) if key in self.architecture.keys else 0

    def flag_in(self, layer: int, key: str, period: int = 0) -> bool:
        """From a flag for each layer, or a period in which all but the last have it. With 0, all do."""
        if isinstance(found := self.take(key), np.ndarray) and len(found) > layer:
            return bool(found[layer])
        period = self.count(key, period, least=0)
        return not period or layer % period < period - 1

    def count_in(self, layer: int, key: str, default: int | None = None, *, least: int = 1) -> int:
        """A count that a file gives once for all layers, or for each."""
        found = self.take(key, default)
        if isinstance(found, np.ndarray) and len(found) == self.count("block_count"):
            found = found[layer].item()
        return int(self._checked(key, found, least))

    def require_all_taken(self) -> None:
        for key in sorted(self._left):
            found = self._own[key]
            if not key.startswith(_HARMLESS) and not np.all(
                found == (_NEUTRAL | dict(self.architecture.keys)).get(key, 0)
            ):
                raise self.error(f"has {self.prefix}.{key:.80} = {found!r:.40}, which is not supported")

    def _checked(self, key: str, found: object, least: float) -> float:
        if not isinstance(found, int | float) or not least <= found < math.inf:
            raise self.error(f"needs a number from {least} up as its {self.prefix}.{key}, but has {found!r:.40}")
        return found
