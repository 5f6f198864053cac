"""A model's named weights, and the operations that take just one of them."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from clinfer.ir.value import Value
from clinfer.models.settings import Settings
from clinfer.nn.indexing import take
from clinfer.nn.linear import project
from clinfer.nn.reductions import rms_norm


class Wanted(NamedTuple):
    name: str
    shape: tuple[int, ...]


Request: TypeAlias = tuple[Wanted, ...]  # one tensor, or vectors that are joined end to end


class Source(NamedTuple):
    """Where weights come from: constants, a device's buffers, or a stand-in that notes what is asked for."""

    has: Callable[[str], bool]
    give: Callable[[Request], Value]


class Weights:
    """The weights of one layer, or those outside the layers. A bias is named like "query.bias"."""

    def __init__(self, settings: Settings, source: Source) -> None:
        self.model, self._source = settings, source

    def has(self, name: str) -> bool:
        return self._source.has(name)

    def weight(self, name: str, *shape: int) -> Value:
        return self._source.give((Wanted(name, shape),))

    def joined(self, *vectors: tuple[str, int]) -> Value:
        """Vectors of these names and sizes, end to end."""
        return self._source.give(tuple(Wanted(name, (size,)) for name, size in vectors))

    def embedding(self, name: str, ids: Value) -> Value:
        return take(self.weight(name, self.model.vocabulary, self.model.width), ids, 0, clamps=True)

    def linear(self, name: str, x: Value, outputs: int | None = None) -> Value:
        """With the bias, if there is one. The outputs are as many as the model is wide, unless given."""
        outputs = outputs or self.model.width
        y = project(x, self.weight(name, outputs, int(x.shape[-1])))
        return y + self.weight(f"{name}.bias", outputs) if self.has(f"{name}.bias") else y

    def rms_norm(self, name: str, x: Value) -> Value:
        return rms_norm(x, self.model.epsilon) * self.weight(name, int(x.shape[-1]))
