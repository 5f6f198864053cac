"""Llama (Touvron et al., 2023): pre-normalisation, rotary positions and SwiGLU. Mistral and SmolLM2 are Llamas too."""

from clinfer.ir.value import Value
from clinfer.models.family import Family
from clinfer.models.layer import Layer
from clinfer.models.sequences import Sequences
from clinfer.models.weights import Weights


class Llama(Family, name="llama"):
    def embed(self, weights: Weights, sequences: Sequences) -> Value:
        return weights.embedding("embeddings", sequences.ids)

    def mix(self, layer: Layer, x: Value) -> Value:
        return x + self.attention(layer, layer.rms_norm("attention_norm", x))

    def feed(self, layer: Layer, x: Value) -> Value:
        return x + self.feed_forward(layer, layer.rms_norm("ffn_norm", x))

    def finish(self, weights: Weights, x: Value) -> Value:
        return weights.rms_norm("output_norm", x)

    def attention(self, layer: Layer, x: Value) -> Value:
        heads = layer.rope(self.heads(layer, x))
        return layer.linear("attention_output", layer.attend(heads))

    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qkv(x)

    def feed_forward(self, layer: Layer, x: Value) -> Value:
        return layer.gated(x, layer.settings.hidden)
