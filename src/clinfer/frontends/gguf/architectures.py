"""How each family of language models differs from Llama. Biases and extra norms are known by a file's tensors."""

from collections.abc import Callable
from dataclasses import dataclass

from clinfer.ir.value import Value
from clinfer.nn.activations import gelu_tanh, silu


@dataclass(frozen=True)
class Architecture:
    turns_neighbours: bool = False  # RoPE pairs neighbouring features, rather than those half a head apart
    activation: Callable[[Value], Value] = silu
    needs: tuple[str, ...] = ()  # tensors that other families lack
    scales_embeddings: bool = False  # by the root of their width
    global_period: int = 1  # of this many layers, all but the last look through the file's sliding window
    # A model this deep scales its scores by its width over its heads, not by a head's size. Its file does not say so.
    depth_with_own_scale: int | None = None


ARCHITECTURES = {
    "llama": Architecture(turns_neighbours=True),  # Mistral and SmolLM too
    "qwen2": Architecture(),
    "qwen3": Architecture(needs=("attn_q_norm.weight", "attn_k_norm.weight")),
    "gemma3": Architecture(
        activation=gelu_tanh,
        needs=("attn_q_norm.weight", "attn_k_norm.weight", "post_attention_norm.weight", "post_ffw_norm.weight"),
        scales_embeddings=True,
        global_period=6,
        depth_with_own_scale=62,
    ),
    "phi3": Architecture(),
}
