"""Gemma 2 (Gemma Team, 2024): a norm before and after each block, and soft caps on the scores and the logits."""

import math

from clinfer.ir.value import Value, apply
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama
from clinfer.models.sequences import Sequences
from clinfer.models.weights import Weights


class Gemma2(Llama, name="gemma2"):
    def embed(self, weights: Weights, sequences: Sequences) -> Value:
        return weights.embedding("embeddings", sequences.ids) * math.sqrt(weights.model.width)

    def mix(self, layer: Layer, x: Value) -> Value:
        return x + layer.rms_norm("post_attention_norm", self.attention(layer, layer.rms_norm("attention_norm", x)))

    def feed(self, layer: Layer, x: Value) -> Value:
        return x + layer.rms_norm("post_ffn_norm", self.feed_forward(layer, layer.rms_norm("ffn_norm", x)))

    def logits(self, weights: Weights, hidden: Value) -> Value:
        logits, limit = super().logits(weights, hidden), weights.model.logit_limit
        return apply("tanh", logits / limit) * limit if limit else logits
