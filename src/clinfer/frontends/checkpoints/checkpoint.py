"""A language model as its readers give it."""

import mmap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.frontends.checkpoints.vocabulary import Vocabulary
from clinfer.models.settings import Settings

Name: TypeAlias = tuple[int | None, str]  # the layer, if any, and the family's name for the weight


@dataclass(frozen=True)
class Generation:
    """What a model's makers ask of every reply."""

    suppressed: tuple[int, ...] = ()  # tokens that are never chosen
    suppressed_first: tuple[int, ...] = ()  # and those that never start a reply
    stops: tuple[str, ...] = ()
    sampling: Mapping[str, Any] = field(default_factory=dict)  # which is only recommended


@dataclass(frozen=True)
class Pooling:
    """How a text's hidden states become its embedding."""

    kind: Literal["mean", "first", "last"]
    normalizes: bool = True
    longest: int | None = None  # text, in tokens
    prefix: str = ""
    lowercases: bool = False


@dataclass(frozen=True)
class Checkpoint:
    name: str  # for messages
    settings: Settings
    tensors: Mapping[Name, Tensor]
    spell: Callable[[Name], str]  # as the files do
    vocabulary: Callable[[], Vocabulary]  # read when first needed, since `logits` needs none
    generation: Generation = Generation()
    files: Sequence[mmap.mmap] = ()  # which the tensors are views of
    pooling: Pooling | None = None
    paths: Sequence[Path] = ()  # of all that it was read from; the first lies in the folder that holds the others

    def release_pages(self) -> None:
        """Gives the system back what has been read of the files. They can still be read again."""
        for file in self.files if hasattr(mmap, "MADV_DONTNEED") else ():
            file.madvise(mmap.MADV_DONTNEED)
