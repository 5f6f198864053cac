"""Qwen 2 (Yang et al., 2024): Llama with biases on the queries, keys and values."""

from clinfer.ir.value import Value
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama


class Qwen2(Llama, name="qwen2"):
    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qkv(x, needs_bias=True)
