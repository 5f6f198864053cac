"""What the files of each GGUF architecture take for granted. One that is not listed is read the common way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Architecture:
    family: str
    # The keys that only some architectures may have, and those whose defaults differ, with their defaults.
    keys: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)  # of tensors, where they differ
    activation: str = "silu"
    interleaves_rope: bool = False
    has_local_rope: bool = False  # layers with a window have a base of their own, and no scaling
    depth_with_own_scale: int | None = None  # a model this deep scales its scores by its width over its heads
    has_experts: bool = False
    recurrence: str | None = None  # what a layer without attention is
    tiles_heads: bool = False


_PRE_NORM = {"post_attention_norm": "ffn_norm"}
_GRANITE = {"embedding_scale": 0, "residual_scale": 0, "logit_scale": 0, "rope.scaling.finetuned": True}
_GEMMA = {"final_logit_softcapping": 0, "attention.sliding_window_pattern": 6, "rope.freq_base_swa": 1e4}
_QWEN35 = Architecture(
    "qwen3_5", {"full_attention_interval": 4}, _PRE_NORM | {"attn_q": "gated_query"},
    has_experts=True, recurrence="ssm", tiles_heads=True,
)  # fmt: skip
_HYBRID = Architecture("granite", _GRANITE, interleaves_rope=True, has_experts=True, recurrence="ssm")

ARCHITECTURES = {
    "llama": Architecture("llama", interleaves_rope=True, has_experts=True),
    "mistral3": Architecture("ministral3", {"attention.temperature_scale": 0}, interleaves_rope=True),
    "smollm3": Architecture("smollm3", {"attention.rope_pattern": 4}, interleaves_rope=True),
    "qwen2": Architecture("qwen2"),
    "qwen3": Architecture("qwen3"),
    "qwen3moe": Architecture("qwen3", has_experts=True),
    "qwen3next": replace(_QWEN35, tiles_heads=False),
    "qwen35": _QWEN35,
    "qwen35moe": _QWEN35,
    "phi3": Architecture("phi3"),
    "gemma2": Architecture(
        "gemma2",
        {
            "final_logit_softcapping": 30, "attn_logit_softcapping": 50, "attention.sliding_window": 4096,
            "attention.sliding_window_pattern": 2,
        },
        activation="gelu_tanh", depth_with_own_scale=46,
    ),
    "gemma3": Architecture("gemma3", _GEMMA, activation="gelu_tanh", has_local_rope=True, depth_with_own_scale=62),
    "gemma4": Architecture(
        "gemma4",
        _GEMMA | {"attention.scale": 1, "attention.shared_kv_layers": 0, "embedding_length_per_layer_input": 0},
        activation="gelu_tanh", has_local_rope=True, has_experts=True,
    ),
    "gpt-oss": Architecture(
        "gpt_oss", {"attention.sliding_window_pattern": 2, "rope.scaling.yarn_truncate": False}, _PRE_NORM,
        has_experts=True,
    ),
    "olmo2": Architecture("olmo3", {"attention.sliding_window_pattern": 4}, has_local_rope=True),
    "granite": _HYBRID,
    "granitemoe": _HYBRID,
    "granitehybrid": _HYBRID,
    "lfm2": Architecture("lfm2", names={"token_embd_norm": "output_norm"}, recurrence="shortconv"),
    "deepseek2": Architecture(
        "deepseek_v3", {"attention.kv_lora_rank": None, "expert_weights_norm": False, "expert_shared_count": 0},
        {"attn_q_b": "query"}, interleaves_rope=True, has_experts=True,
    ),
    "glm4moe": Architecture(
        "glm4_moe", {"expert_weights_norm": False, "expert_shared_count": 0}, _PRE_NORM, has_experts=True
    ),
    "bert": Architecture(
        "bert", {"attention.layer_norm_epsilon": None, "attention.causal": False}, activation="gelu",
        names={
            "token_embd_norm": "embedding_norm", "position_embd": "positions", "token_types": "token_type",
            "attn_output_norm": "post_attention_norm", "layer_output_norm": "post_ffn_norm",
        },
    ),
}  # fmt: skip

NAMES = {
    "token_embd": "embeddings", "output_norm": "output_norm", "output": "output",
    "attn_norm": "attention_norm", "attn_q": "query", "attn_k": "key", "attn_v": "value", "attn_qkv": "qkv",
    "attn_q_norm": "query_norm", "attn_k_norm": "key_norm", "attn_output": "attention_output", "attn_sinks": "sinks",
    "post_attention_norm": "post_attention_norm", "ffn_norm": "ffn_norm", "ffn_gate": "gate", "ffn_up": "up",
    "ffn_down": "down", "post_ffw_norm": "post_ffn_norm",
    # Experts
    "ffn_gate_inp": "router", "exp_probs_b": "choice", "ffn_gate_exps": "expert_gate", "ffn_up_exps": "expert_up",
    "ffn_gate_up_exps": "expert_gate_up", "ffn_down_exps": "expert_down", "ffn_gate_shexp": "shared_gate",
    "ffn_up_shexp": "shared_up", "ffn_down_shexp": "shared_down", "ffn_gate_inp_shexp": "shared_router",
    # Latent attention
    "attn_q_a": "query_down", "attn_q_a_norm": "query_norm", "attn_kv_a_mqa": "latent", "attn_kv_a_norm": "latent_norm",
    "attn_k_b": "key_up", "attn_v_b": "value_up", "attn_kv_b": "latent_up",
    # Recurrences and convolutions
    "ssm_in": "mixer_input", "attn_gate": "mixer_gate", "attn_qkv_gate": "qkvz", "ssm_beta": "rates",
    "ssm_alpha": "steps", "ssm_beta_alpha": "rates_steps", "ssm_ba": "grouped_rates_steps", "ssm_conv1d": "conv",
    "ssm_dt": "step", "ssm_a": "decay_rates", "ssm_d": "skip", "ssm_norm": "mixer_norm", "ssm_out": "mixer_output",
    "shortconv.in_proj": "mixer_input", "shortconv.conv": "conv", "shortconv.out_proj": "mixer_output",
    # Gemma 4
    "per_layer_token_embd": "own_embeddings", "per_layer_model_proj": "own_projection",
    "per_layer_proj_norm": "own_norm", "inp_gate": "own_gate", "proj": "own_output", "post_norm": "post_own_norm",
    "layer_output_scale": "scale", "ffn_gate_inp.scale": "router_norm", "ffn_down_exps.scale": "expert_scales",
    "pre_ffw_norm_2": "expert_norm", "post_ffw_norm_1": "post_dense_norm", "post_ffw_norm_2": "post_expert_norm",
}  # fmt: skip
