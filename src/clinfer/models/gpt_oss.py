"""gpt-oss (OpenAI, 2025): a sink for each head, and experts with biases and a clamped SwiGLU."""

from clinfer.ir.value import Value
from clinfer.models import experts
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama
from clinfer.nn.activations import clip, sigmoid


class GptOss(Llama, name="gpt_oss"):
    def attention(self, layer: Layer, x: Value) -> Value:
        sinks = layer.weight("sinks", layer.attention.heads)
        return layer.linear("attention_output", layer.attend(layer.rope(layer.qkv(x)), sinks=sinks))

    def feed_forward(self, layer: Layer, x: Value) -> Value:
        alpha, limit = layer.model.swiglu_alpha, layer.model.swiglu_limit

        def gated(gate: Value, up: Value) -> Value:
            gate = clip(gate, None, limit)
            return gate * sigmoid(gate * alpha) * (clip(up, -limit, limit) + 1)

        return experts.mixture(layer, x, experts.route(layer, x), gated)
