"""Gemma 3's text model (Gemma Team, 2025): Gemma 2 with a norm on each head of the queries and keys."""

from clinfer.ir.value import Value
from clinfer.models.gemma2 import Gemma2
from clinfer.models.layer import Layer


class Gemma3(Gemma2, name="gemma3"):
    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qk_norm(layer.qkv(x))
