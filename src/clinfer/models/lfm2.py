"""LFM2 (Liquid AI, 2025): most layers have a short convolution between two gates in place of attention."""

from clinfer.ir.value import Value
from clinfer.models.layer import Layer, split
from clinfer.models.llama import Llama


class Lfm2(Llama, name="lfm2"):
    def attention(self, layer: Layer, x: Value) -> Value:
        if layer.attends:
            return super().attention(layer, x)
        before, after, x = split(layer.linear("mixer_input", x, 3 * layer.model.width), *[layer.model.width] * 3)
        return layer.linear("mixer_output", after * layer.convolve(before * x))

    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qk_norm(layer.qkv(x))
