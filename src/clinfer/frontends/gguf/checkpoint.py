"""A language model as GGUF names and arranges it, whatever kind of file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clinfer.frontends.gguf.formats import Stored


@dataclass(frozen=True)
class Checkpoint:
    name: str  # for messages
    metadata: Mapping[str, Any]  # Python numbers and strings, NumPy arrays of numbers, and lists of strings
    tensors: Mapping[str, Stored]
