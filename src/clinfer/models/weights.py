"""A model's named weights, and the operations that need nothing else."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from clinfer.ir.value import Value
from clinfer.models.settings import ACTIVATIONS, Settings
from clinfer.nn.indexing import take
from clinfer.nn.linear import project
from clinfer.nn.reductions import mean, rms_norm


class Wanted(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_packed: bool = False  # as a product reads it; or else plain floats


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

    def matrix(self, name: str, *shape: int) -> Value:
        """[outputs, inputs], or a stack of those. It stays in its file's format."""
        return self._source.give((Wanted(name, shape, is_packed=True),))

    def joined(self, *vectors: tuple[str, int]) -> Value:
        """Vectors of these names and sizes, end to end."""
        return self._source.give(tuple(Wanted(name, (size,)) for name, size in vectors))

    def embedding(self, name: str, ids: Value, width: int | None = None) -> Value:
        return take(self.matrix(name, self.model.vocabulary, width or self.model.width), ids, 0, clamps=True)

    def linear(self, name: str, x: Value, outputs: int | None = None) -> Value:
        """With the bias, if there is one. The outputs are as many as the model is wide, unless given."""
        outputs = outputs or self.model.width
        y = project(x, self.matrix(name, outputs, int(x.shape[-1])))
        return y + self.weight(f"{name}.bias", outputs) if self.has(f"{name}.bias") else y

    def linears(self, x: Value, *, needs_bias: bool = False, **outputs: int) -> Value:
        """Several of one input, side by side. If one has a bias, all must."""
        y = project(x, *(self.matrix(name, size, int(x.shape[-1])) for name, size in outputs.items()))
        if needs_bias or any(self.has(f"{name}.bias") for name in outputs):
            y += self.joined(*((f"{name}.bias", size) for name, size in outputs.items()))
        return y

    def gated(self, x: Value, hidden: int, prefix: str = "") -> Value:
        """A gated feed-forward block, such as SwiGLU."""
        gate, up = (self.linear(f"{prefix}{name}", x, hidden) for name in ("gate", "up"))
        return self.linear(f"{prefix}down", ACTIVATIONS[self.model.activation](gate) * up)

    def rms_norm(self, name: str, x: Value, epsilon: float | None = None) -> Value:
        return rms_norm(x, epsilon or self.model.epsilon) * self.weight(name, int(x.shape[-1]))

    def layer_norm(self, name: str, x: Value) -> Value:
        return self.rms_norm(name, x - mean(x, [-1])) + self.weight(f"{name}.bias", int(x.shape[-1]))
