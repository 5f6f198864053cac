"""DeepSeek V3 (DeepSeek-AI, 2024) and GLM-4.7 Flash: latent attention, and experts with a shared one.

The cache holds one latent vector for each position. The matrices that would make keys and values of it are applied to
the queries and to the results instead.
"""

from clinfer.ir import build
from clinfer.ir.dtypes import INT32
from clinfer.ir.value import Value, iota
from clinfer.models import experts
from clinfer.models.layer import Layer, split
from clinfer.models.llama import Llama
from clinfer.nn.linear import project_chosen


class DeepSeekV3(Llama, name="deepseek_v3"):
    def attention(self, layer: Layer, x: Value) -> Value:
        own, rows = layer.attention, x.shape[0]
        assert own.latent and own.rope
        latent, rotated, table = own.latent, own.rope.head_size, layer.sequences.rope_table(own.rope)
        source = x
        if latent.query_rank:
            source = layer.rms_norm("query_norm", layer.linear("query_down", x, latent.query_rank), latent.epsilon)
        queries = layer.linear("query", source, own.heads * own.head_size).reshape([rows, own.heads, own.head_size])
        q, q_rope = split(queries, own.head_size - rotated, rotated)
        kept = layer.linear("latent", x, latent.rank + rotated).reshape([rows, 1, latent.rank + rotated])
        k, k_rope = split(kept, latent.rank, rotated)

        k, q = layer.rms_norm("latent_norm", k, latent.epsilon), _by_head(layer, "key_up", q, latent.rank)
        key = build.concat([k, own.rope.rotate(k_rope, table)], 2)
        found = layer.attend(build.concat([key, build.concat([q, own.rope.rotate(q_rope, table)], 2)], 1))
        found = _by_head(layer, "value_up", found.reshape([rows, own.heads, latent.rank]), latent.value_size)
        return layer.linear("attention_output", found.reshape([rows, own.heads * latent.value_size]))

    def feed_forward(self, layer: Layer, x: Value) -> Value:
        return experts.feed_forward(layer, x)


def _by_head(layer: Layer, name: str, x: Value, outputs: int) -> Value:
    """Each head of [rows, heads, size] times a matrix of its own."""
    rows, heads, size = x.shape
    stack = layer.matrix(name, int(heads), outputs, int(size))
    choices = iota(heads, INT32).broadcast_to([rows, heads]).reshape([rows * heads])
    return project_chosen(x.reshape([rows * heads, size]), stack, choices, clamps=True).reshape([rows, heads, outputs])
