"""What a family of language models defines. A subclass with a name is registered by that name."""

from abc import ABC, abstractmethod

from clinfer.ir.value import Value
from clinfer.models.layer import Layer
from clinfer.models.sequences import Sequences
from clinfer.models.weights import Weights

FAMILIES: dict[str, "Family"] = {}


class Family(ABC):
    """Functions over values. `x` is the residual stream, a row for each token."""

    is_causal = True

    def __init_subclass__(cls, name: str) -> None:
        FAMILIES[name] = cls()

    @abstractmethod
    def embed(self, weights: Weights, sequences: Sequences) -> Value: ...

    @abstractmethod
    def mix(self, layer: Layer, x: Value) -> Value:
        """A layer's first half, in which positions meet."""

    @abstractmethod
    def feed(self, layer: Layer, x: Value) -> Value:
        """Its second half, which takes each position alone, and may be on another device."""

    @abstractmethod
    def finish(self, weights: Weights, x: Value) -> Value:
        """The hidden states, from which logits and embeddings are made."""

    def logits(self, weights: Weights, hidden: Value) -> Value:
        return weights.linear("output", hidden, weights.model.vocabulary)


def is_builtin(name: str) -> bool:
    return type(FAMILIES[name]).__module__.startswith(f"{__package__}.")
