"""What a family of language models defines. A subclass with a name is registered by that name."""

from abc import ABC, abstractmethod

from clinfer.ir.value import Value
from clinfer.models.layer import Layer
from clinfer.models.weights import Weights

FAMILIES: dict[str, "Family"] = {}


class Family(ABC):
    """Three functions over values. `x` is the residual stream, [positions, width]."""

    def __init_subclass__(cls, name: str) -> None:
        FAMILIES[name] = cls()

    @abstractmethod
    def embed(self, weights: Weights, ids: Value) -> Value: ...

    @abstractmethod
    def layer(self, layer: Layer, x: Value) -> Value: ...

    @abstractmethod
    def logits(self, weights: Weights, x: Value) -> Value: ...
