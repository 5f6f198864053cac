"""How transformers reads the config.json of each model type. A type that is not listed is read the common way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Entries = Mapping[str, Any]


@dataclass(frozen=True)
class Dialect:
    family: str
    defaults: Entries = field(default_factory=dict)  # files may leave these out
    slides: Callable[[Entries, int], bool] | None = lambda *_: True  # whether a layer has the window, if any can
    has_layer_types: bool = True  # which then say that instead
    bias_keys: tuple[str, ...] = ()
    activation_key: str = "hidden_act"
    rotates_part: bool = False  # of a head, by partial_rotary_factor
    has_local_rope: bool = False
    has_query_scale: bool = False
    caps_logits: bool = False
    has_gains_less_one: bool = False


def _qwen(family: str, bias_keys: tuple[str, ...] = (), **defaults: int) -> Dialect:
    usual = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096}
    usual |= {"max_window_layers": 28, "use_sliding_window": False}
    return Dialect(family, usual | defaults, lambda own, layer: layer >= own["max_window_layers"], bias_keys=bias_keys)


_GEMMA3 = Dialect(
    "gemma3",
    {
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window": 4096, "sliding_window_pattern": 6,
        "query_pre_attn_scalar": 256, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True,
    },
    lambda own, layer: (layer + 1) % own["sliding_window_pattern"] > 0,
    bias_keys=("attention_bias",), activation_key="hidden_activation", has_local_rope=True, has_query_scale=True,
    caps_logits=True, has_gains_less_one=True,
)  # fmt: skip
DIALECTS = {
    "llama": Dialect("llama", {"max_position_embeddings": 2048}, slides=None, bias_keys=("attention_bias", "mlp_bias")),
    "mistral": Dialect("llama", {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}),
    "qwen2": _qwen("qwen2"),
    "qwen3": _qwen("qwen3", ("attention_bias",), head_dim=128),
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "phi3": Dialect(
        "phi3",
        {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096},
        has_layer_types=False,
        rotates_part=True,
    ),
}
