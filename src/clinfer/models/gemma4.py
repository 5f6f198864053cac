"""Gemma 4's text model: Gemma 3 with a norm on the values, and either experts or an embedding for each layer."""

import math

from clinfer.ir.value import Value
from clinfer.models import experts
from clinfer.models.gemma2 import Gemma2
from clinfer.models.layer import Layer
from clinfer.models.settings import ACTIVATIONS
from clinfer.nn.indexing import take


class Gemma4(Gemma2, name="gemma4"):
    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qk_norm(layer.qkv(x), norms_values=True)

    def feed(self, layer: Layer, x: Value) -> Value:
        y = self.feed_forward(layer, layer.rms_norm("ffn_norm", x))
        if layer.settings.experts:  # beside the dense block
            y = layer.rms_norm("post_dense_norm", y) + layer.rms_norm("post_expert_norm", self.experts(layer, x))
        x = x + layer.rms_norm("post_ffn_norm", y)
        if width := layer.model.layer_embedding_width:
            gate = ACTIVATIONS[layer.model.activation](layer.linear("own_gate", x, width))
            x = x + layer.rms_norm("post_own_norm", layer.linear("own_output", gate * self.own_embedding(layer, width)))
        return x * layer.weight("scale", 1)

    def experts(self, layer: Layer, x: Value) -> Value:
        choices, weights = experts.route(layer, layer.rms_norm("router_norm", x) / math.sqrt(layer.model.width))
        weights *= take(layer.weight("expert_scales", layer.experts.count), choices, 0, clamps=True)
        return experts.mixture(layer, layer.rms_norm("expert_norm", x), experts.Routing(choices, weights))

    def own_embedding(self, layer: Layer, width: int) -> Value:
        """Half looked up, and half projected from the model's."""
        projected = layer.linear("own_projection", layer.sequences.embeddings, width) / math.sqrt(layer.model.width)
        looked_up = layer.embedding("own_embeddings", layer.sequences.ids, width) * math.sqrt(width)
        return (layer.rms_norm("own_norm", projected) + looked_up) * math.sqrt(0.5)
