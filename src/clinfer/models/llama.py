"""Llama (Touvron et al., 2023): pre-normalisation, rotary positions and SwiGLU. Mistral and SmolLM are Llamas too."""

from clinfer.ir.value import Value
from clinfer.models.family import Family
from clinfer.models.layer import Layer
from clinfer.models.settings import ACTIVATIONS
from clinfer.models.weights import Weights


class Llama(Family, name="llama"):
    def embed(self, weights: Weights, ids: Value) -> Value:
        return weights.embedding("embeddings", ids)

    def layer(self, layer: Layer, x: Value) -> Value:
        x = x + self.attention(layer, layer.rms_norm("attention_norm", x))
        return x + self.feed_forward(layer, layer.rms_norm("ffn_norm", x))

    def attention(self, layer: Layer, x: Value) -> Value:
        heads = layer.rope(self.heads(layer, x))
        return layer.linear("attention_output", layer.attend(heads))

    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qkv(x)

    def feed_forward(self, layer: Layer, x: Value) -> Value:
        activation, hidden = ACTIVATIONS[layer.model.activation], layer.settings.hidden
        return layer.linear("down", activation(layer.linear("gate", x, hidden)) * layer.linear("up", x, hidden))

    def logits(self, weights: Weights, x: Value) -> Value:
        return weights.linear("output", weights.rms_norm("output_norm", x), weights.model.vocabulary)
