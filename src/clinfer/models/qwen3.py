"""Qwen 3 (Yang et al., 2025): Llama with a norm on each head of the queries and keys, and perhaps experts."""

from clinfer.ir.value import Value
from clinfer.models import experts
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama


class Qwen3(Llama, name="qwen3"):
    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qk_norm(layer.qkv(x))

    def feed_forward(self, layer: Layer, x: Value) -> Value:
        return experts.feed_forward(layer, x)
