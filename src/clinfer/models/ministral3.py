"""Ministral 3: Llama whose queries grow with their position, so that attention stays sharp in a long context."""

from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.value import Value, apply
from clinfer.models.layer import Layer
from clinfer.models.llama import Llama


class Ministral3(Llama, name="ministral3"):
    def attention(self, layer: Layer, x: Value) -> Value:
        heads = layer.rope(layer.qkv(x))
        if own := layer.attention.temperature:
            spans = (layer.sequences.positions / own.length).cast(FLOAT32).reshape([x.shape[0], 1, 1])
            heads = layer.by_role(heads * (apply("log1p", spans) * own.beta + 1), heads, "query")
        return layer.linear("attention_output", layer.attend(heads))
