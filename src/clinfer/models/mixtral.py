"""Mixtral (Jiang et al., 2024): Llama with a mixture of experts."""

from clinfer.ir.value import Value
from clinfer.models import experts
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama


class Mixtral(Llama, name="mixtral"):
    def feed_forward(self, layer: Layer, x: Value) -> Value:
        return experts.feed_forward(layer, x)
