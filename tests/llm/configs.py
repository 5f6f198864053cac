"""Small config.json files of every family, at odd sizes and with the options that published models use."""

SIZES = {
    "model_type": "llama", "vocab_size": 300, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 3,
    "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 1280,
    "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1, "rms_norm_eps": 1e-6,
}  # fmt: skip
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
YARN = {"rope_type": "yarn", "factor": 20.0, "original_max_position_embeddings": 64}
LONG = {"type": "longrope", "short_factor": [1.0, 1.1] * 3, "long_factor": [1.0, 2.0, 3.0, 5.0, 8.0, 13.0]}
STRETCHED = {"rope_type": "linear", "factor": 4.0}
WINDOW = {"sliding_window": 11, "layer_types": [SLIDING, SLIDING, FULL]}
PHI = {"model_type": "phi3", "partial_rotary_factor": 0.75, "rope_scaling": LONG}
QWEN = {"sliding_window": 11, "use_sliding_window": True, "max_window_layers": 2}
GEMMA3 = {"model_type": "gemma3_text", "sliding_window": 11, "sliding_window_pattern": 2}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 64}
DELTA = {
    "layer_types": [LINEAR, FULL, LINEAR], "linear_key_head_dim": 24, "linear_value_head_dim": 24,
    "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e5, "partial_rotary_factor": 0.5},
}  # fmt: skip
QWEN35 = DELTA | {"rope_parameters": DELTA["rope_parameters"] | {"mrope_section": [2, 1, 1], "mrope_interleaved": True}}
# With few index heads, runs would tie at a score of 0, and transformers breaks ties in no fixed way.
QWEN4 = DELTA | {"hc_count": 3, "hc_lowrank": 32, "indexer_n_heads": 16, "indexer_head_dim": 24, "indexer_budget": 24}
QWEN4 |= {"linear_value_head_dim": 16}  # unlike the keys', which llama.cpp could not run
GEMMA4 = {
    "model_type": "gemma4_text", "num_hidden_layers": 4, "sliding_window": 11, "layer_types": [SLIDING, FULL] * 2,
    "global_head_dim": 32, "final_logit_softcapping": 5.0, "vocab_size_per_layer_input": 300,
    "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 1e4},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    },
}  # fmt: skip
GPT_OSS = {"model_type": "gpt_oss", "sliding_window": 11, "num_local_experts": 5, "num_experts_per_tok": 2}
GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2, "logits_scaling": 2.0}
HYBRID = GRANITE | {
    "model_type": "granitemoehybrid", "layer_types": ["mamba", "attention", "mamba"], "mamba_n_heads": 8,
    "mamba_d_head": 24, "mamba_d_state": 20, "mamba_n_groups": 1, "mamba_d_conv": 4, "mamba_expand": 2,
    "mamba_chunk_size": 8, "shared_intermediate_size": 64, "num_local_experts": 5, "num_experts_per_tok": 2,
    "position_embedding_type": "nope",
}  # fmt: skip
ROUTED = {
    "n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "n_shared_experts": 1, "n_group": 1,
    "topk_group": 1, "first_k_dense_replace": 1, "routed_scaling_factor": 1.8, "norm_topk_prob": True,
    "num_nextn_predict_layers": 0, "scoring_func": "sigmoid",
}  # fmt: skip
LATENT = ROUTED | {
    "kv_lora_rank": 32, "q_lora_rank": 64, "qk_rope_head_dim": 8, "qk_nope_head_dim": 32, "v_head_dim": 24,
    "num_key_value_heads": 6, "head_dim": None,
}  # fmt: skip

_OWN = {
    "llama": {},
    "biases": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "hidden_act": "gelu"},
    "llama3": {"rope_scaling": YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    "yarn": {"rope_scaling": YARN, "rope_theta": 500.0},
    "yarn_tuned": {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 1.3, "truncate": False, "beta_fast": 8.0}},
    "mistral": {"model_type": "mistral", "sliding_window": 11},
    "mixtral": {"model_type": "mixtral", "num_local_experts": 5, "num_experts_per_tok": 2, "rope_theta": 1e6},
    "ministral3": {
        "model_type": "ministral3",
        "rope_parameters": YARN | {"rope_theta": 1e6, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.5},
    },
    "smollm3": {"model_type": "smollm3", "num_hidden_layers": 4, "rope_theta": 2e6},
    "olmo3": {"model_type": "olmo3", **WINDOW, "rope_scaling": YARN, "rope_theta": 5e5},
    "qwen2": {"model_type": "qwen2", **QWEN},
    "qwen2_unwindowed": {"model_type": "qwen2", **QWEN, "use_sliding_window": False},
    "qwen3": {"model_type": "qwen3", **QWEN},
    "qwen3_moe": {"model_type": "qwen3_moe", **EXPERTS, "norm_topk_prob": True},
    "qwen3_moe_unnormalised": {"model_type": "qwen3_moe", **EXPERTS, "mlp_only_layers": [1]},
    "qwen3_next": {"model_type": "qwen3_next", **DELTA, **SHARED},
    "qwen3_5": {"model_type": "qwen3_5_text", **QWEN35, "tie_word_embeddings": True},
    "qwen3_5_moe": {"model_type": "qwen3_5_moe_text", **QWEN35, **SHARED},
    "qwen4": {"model_type": "qwen4_text", **QWEN4},
    "qwen4_moe": {"model_type": "qwen4_moe_text", **QWEN4, **SHARED, "output_gate_type": "sigmoid"},
    "phi3_short": PHI | {"original_max_position_embeddings": 80, "sliding_window": 11},
    "phi3_long": PHI | {"original_max_position_embeddings": 40},
    "gemma2": {
        "model_type": "gemma2", "sliding_window": 11, "query_pre_attn_scalar": 16, "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 4.0,
    },
    "gemma3": GEMMA3 | {"rope_scaling": STRETCHED, "final_logit_softcapping": 4.0},
    "gemma3_tuned": GEMMA3 | {
        "hidden_activation": "silu", "query_pre_attn_scalar": 7, "rope_parameters": {SLIDING: STRETCHED},
    },
    "gemma4": GEMMA4 | {"hidden_size_per_layer_input": 32, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    "gemma4_moe": GEMMA4 | {
        "enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32,
        "attention_k_eq_v": True, "num_global_key_value_heads": 1,
    },
    "gpt_oss": GPT_OSS | {"rope_scaling": YARN | {"truncate": False}, "rope_theta": 1.5e5},
    "gpt_oss_unscaled": GPT_OSS | {"rope_scaling": {"rope_type": "default"}, "rope_theta": 1.5e5},
    "granite": {"model_type": "granite", **GRANITE},
    "granite_hybrid": HYBRID,
    "granite_dense_hybrid": HYBRID | {
        "num_local_experts": 0, "num_experts_per_tok": 0, "mamba_n_groups": 2, "intermediate_size": 64,
    },
    "lfm2": {
        "model_type": "lfm2", "layer_types": ["conv", FULL, "conv"], "conv_L_cache": 3, "norm_eps": 1e-6,
        "block_ff_dim": 160, "block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 32,
        "rope_theta": 1e6,
    },
    "deepseek_v3": {
        "model_type": "deepseek_v3", **LATENT, "n_group": 4, "topk_group": 2,
        "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "deepseek_v3_plain": {"model_type": "deepseek_v3", **LATENT, "q_lora_rank": None, "rope_interleave": False},
    "glm4_moe": {
        "model_type": "glm4_moe", **ROUTED, "use_qk_norm": True, "attention_bias": True, "partial_rotary_factor": 0.5,
    },
    "glm4_moe_lite": {"model_type": "glm4_moe_lite", **LATENT},
}  # fmt: skip
CONFIGS = {
    name: {k: v for k, v in (SIZES | own).items() if v is not None or k != "head_dim"} for name, own in _OWN.items()
}
# Those whose every setting llama.cpp's converter writes.
CONVERTED = (
    "mixtral", "ministral3", "smollm3", "olmo3", "qwen3_moe", "qwen3_next", "qwen3_5", "qwen3_5_moe", "gemma2",
    "gemma4", "gemma4_moe", "gpt_oss", "granite", "granite_hybrid", "granite_dense_hybrid", "lfm2", "deepseek_v3",
    "glm4_moe", "glm4_moe_lite", "gpt_oss_unscaled",
)  # fmt: skip
CONVERTERS_NEEDS = "transformers==5.27.1", "torch==2.13.0", "sentencepiece", "requests"
