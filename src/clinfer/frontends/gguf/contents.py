"""Taking a checkpoint's settings and tensors, each checked, so that a file that does not add up says where."""

import math
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.gguf.architectures import ARCHITECTURES
from clinfer.frontends.gguf.checkpoint import Checkpoint
from clinfer.frontends.gguf.formats import Stored


class Contents:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name, self._metadata, self._left = checkpoint.name, checkpoint.metadata, dict(checkpoint.tensors)
        self._family = str(self._metadata.get("general.architecture"))
        if self._family not in ARCHITECTURES:
            raise self.error(f"has the architecture {self._family[:40]!r}; clinfer runs {', '.join(ARCHITECTURES)}")
        self.architecture = ARCHITECTURES[self._family]

    def error(self, problem: str) -> ModelError:
        return ModelError(f"'{self.name}' {problem}")

    def setting(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(f"{self._family}.{key}", default)

    def number(self, key: str, default: float | None = None, *, least: float = 0) -> float:
        found = self.setting(key, default)
        if not isinstance(found, int | float) or not least <= found < math.inf:
            raise self.error(f"needs a number from {least} up as its {self._family}.{key}, but has {found!r:.40}")
        return found

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        return int(self.number(key, default, least=least))

    def has(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str, *shape: int | None) -> Stored:
        """None stands for any size but 0."""
        if name not in self._left:
            raise self.error(f"lacks the tensor {name!r}")
        found = self._left.pop(name)
        if len(found.shape) != len(shape) or 0 in found.shape or any(map(_differs, found.shape, shape)):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise self.error(f"has {name!r} of shape {list(found.shape)}, but its settings call for [{wanted}]")
        return found

    def require_all_taken(self) -> None:
        """A tensor left over means a variant that would run, and give nonsense."""
        if self._left:
            raise self.error(f"has the tensor {next(iter(self._left))!r}, which a plain {self._family} model does not")


def _differs(size: int, wanted: int | None) -> bool:
    return wanted not in (None, size)
