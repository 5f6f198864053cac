"""Gemma 3's text model (Gemma Team, 2025): a norm before and after each block, and one on queries and keys."""

import math

from clinfer.ir.value import Value, apply
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama
from clinfer.models.weights import Weights


class Gemma3(Llama, name="gemma3"):
    def embed(self, weights: Weights, ids: Value) -> Value:
        return weights.embedding("embeddings", ids) * math.sqrt(weights.model.width)

    def layer(self, layer: Layer, x: Value) -> Value:
        x = x + layer.rms_norm("post_attention_norm", self.attention(layer, layer.rms_norm("attention_norm", x)))
        return x + layer.rms_norm("post_ffn_norm", self.feed_forward(layer, layer.rms_norm("ffn_norm", x)))

    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qk_norm(layer.qkv(x))

    def logits(self, weights: Weights, x: Value) -> Value:
        logits, limit = super().logits(weights, x), weights.model.logit_limit
        return apply("tanh", logits / limit) * limit if limit else logits
