"""OLMo 2 and 3 (Team OLMo, 2025): norms after the blocks, and one over all the heads of the queries or the keys."""

from clinfer.ir import build
from clinfer.ir.value import Value
from clinfer.models.layer import Layer, split
from clinfer.models.llama import Llama


class Olmo3(Llama, name="olmo3"):
    def mix(self, layer: Layer, x: Value) -> Value:
        return x + layer.rms_norm("post_attention_norm", self.attention(layer, x))

    def feed(self, layer: Layer, x: Value) -> Value:
        return x + layer.rms_norm("post_ffn_norm", self.feed_forward(layer, x))

    def heads(self, layer: Layer, x: Value) -> Value:
        heads, own = layer.qkv(x), layer.attention
        sizes = (count * own.head_size for count in (own.kv_heads, own.kv_heads, own.heads))
        k, v, q = split(heads.reshape([x.shape[0], heads.shape[1] * own.head_size]), *sizes)
        return build.concat([layer.rms_norm("key_norm", k), v, layer.rms_norm("query_norm", q)], 1).reshape(heads.shape)
