"""GLM-4.5 (Zeng et al., 2025): Llama with DeepSeek's experts. The larger models norm their queries and keys."""

from clinfer.ir.value import Value
from clinfer.models import experts
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama


class Glm4Moe(Llama, name="glm4_moe"):
    def heads(self, layer: Layer, x: Value) -> Value:
        return layer.qk_norm(layer.qkv(x)) if layer.has("query_norm") else layer.qkv(x)

    def feed_forward(self, layer: Layer, x: Value) -> Value:
        return experts.feed_forward(layer, x)
