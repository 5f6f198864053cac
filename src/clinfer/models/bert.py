"""BERT (Devlin et al., 2019) and RoBERTa, for embeddings: learnt positions, and a layer norm after each block."""

from clinfer.ir.value import Value
from clinfer.models.family import Family
from clinfer.models.layer import Layer
from clinfer.models.sequences import Sequences
from clinfer.models.settings import ACTIVATIONS
from clinfer.models.weights import Weights
from clinfer.nn.indexing import take


class Bert(Family, name="bert"):
    is_causal = False

    def embed(self, weights: Weights, sequences: Sequences) -> Value:
        model = weights.model
        positions = take(weights.weight("positions", model.context, model.width), sequences.positions, 0, clamps=True)
        x = weights.embedding("embeddings", sequences.ids) + positions + weights.weight("token_type", model.width)
        return weights.layer_norm("embedding_norm", x)

    def mix(self, layer: Layer, x: Value) -> Value:
        return layer.layer_norm("post_attention_norm", x + layer.linear("attention_output", layer.attend(layer.qkv(x))))

    def feed(self, layer: Layer, x: Value) -> Value:
        hidden = ACTIVATIONS[layer.model.activation](layer.linear("up", x, layer.settings.hidden))
        return layer.layer_norm("post_ffn_norm", x + layer.linear("down", hidden))

    def finish(self, weights: Weights, x: Value) -> Value:
        return x
