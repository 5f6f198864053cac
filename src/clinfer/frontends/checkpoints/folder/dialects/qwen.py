"""The Qwens."""

from dataclasses import replace
from typing import Any

from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.dialects.common import FULL, LINEAR, SLIDING, Dialect
from clinfer.models.settings import Attention, Convolution, Experts, Indexer, Recurrence


class Qwen2(Dialect, types="qwen2"):
    defaults = {
        "num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28,
        "use_sliding_window": False,
    }  # fmt: skip

    def usual_type(self, layer: int) -> str:
        return SLIDING if layer >= self.config["max_window_layers"] else FULL


class Qwen3(Qwen2, types="qwen3"):
    defaults = {**Qwen2.defaults, "head_dim": 128}
    bias_keys = ("attention_bias",)


class Qwen3Moe(Dialect, types="qwen3_moe"):
    family, has_layer_types, bias_keys = "qwen3", False, ("attention_bias",)
    defaults = {
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096, "use_sliding_window": False,
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": False,
    }  # fmt: skip

    def experts(self, layer: int) -> Experts | None:
        return _experts(self, 0) if _is_sparse(self, layer) else None


class Qwen35(Dialect, types="qwen3_5 qwen3_5_text"):
    family, rotates_part, has_gains_less_one, bias_keys = "qwen3_5", True, True, ("attention_bias",)
    defaults = {
        "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    }  # fmt: skip
    names = {
        "self_attn.q_proj": "gated_query", "mlp.shared_expert_gate": "shared_router",
        **{f"linear_attn.{theirs}": ours for theirs, ours in {
            "in_proj_qkv": "mixer_input", "in_proj_z": "mixer_gate", "in_proj_b": "rates", "in_proj_a": "steps",
            "in_proj_qkvz": "grouped_qkvz", "in_proj_ba": "grouped_rates_steps", "conv1d": "conv",
            "dt_bias": "step.bias", "A_log": "log_decay_rates", "norm": "mixer_norm", "out_proj": "mixer_output",
        }.items()},
    }  # fmt: skip

    def usual_type(self, layer: int) -> str:
        return LINEAR if (layer + 1) % self.config.count("full_attention_interval") else FULL

    def has_window(self) -> bool:
        return False

    def mixer(self, layer: int) -> Attention | Recurrence | Convolution:
        if self.layer_type(layer) != LINEAR:
            return super().mixer(layer)
        sizes = "num_value_heads", "num_key_heads", "key_head_dim", "value_head_dim"
        heads, key_heads, key_size, value_size = (self.config.count(f"linear_{each}") for each in sizes)
        taps = self.config.count("linear_conv_kernel_dim", least=2)
        return Recurrence(heads, key_heads, key_size, value_size, taps, gate=self.gate())

    def gate(self) -> str:
        return "silu"


class Qwen35Moe(Qwen35, types="qwen3_5_moe qwen3_5_moe_text"):
    defaults = {
        **Qwen35.defaults, "num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
    }  # fmt: skip

    def experts(self, layer: int) -> Experts | None:
        return replace(_experts(self, self.config.count("shared_expert_intermediate_size")), normalizes=True)


class Qwen3Next(Qwen35, types="qwen3_next"):
    defaults = {**Qwen35Moe.defaults, "num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": True}

    def experts(self, layer: int) -> Experts | None:
        return _experts(self, self.config.count("shared_expert_intermediate_size")) if _is_sparse(self, layer) else None


class Qwen4(Qwen35, types="qwen4 qwen4_text"):
    family = "qwen4"
    defaults = {
        **Qwen35.defaults, "num_key_value_heads": 2, "partial_rotary_factor": 1, "hc_count": 4, "hc_lowrank": 320,
        "indexer_n_heads": 16, "indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4,
    }  # fmt: skip
    names = {
        **Qwen35.names, "self_attn.indexer.index_qk_proj": "index_qk",
        "self_attn.indexer.q_layernorm": "index_query_norm", "self_attn.indexer.k_layernorm": "index_key_norm",
        **{
            f"{module}.{theirs}": f"{prefix}_stream_{ours}"
            for module, prefix in {
                "attn_hyper_connection": "attention", "mlp_hyper_connection": "ffn", "hyper_connection_mixer": "output",
            }.items()
            for theirs, ours in {
                "hc_norm": "norm", "input_mix_weight_down": "down", "input_mix_weight_up": "up",
                "block_inject_weight": "shares",
            }.items()
        },
    }  # fmt: skip

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require("indexer_kv_heads", 1)
        config.require("ple_layer_ids", [])
        config.require("output_gate_type", "silu", "sigmoid")

    def more_settings(self) -> dict[str, Any]:
        return {"streams": self.config.count("hc_count", least=2), "stream_rank": self.config.count("hc_lowrank")}

    def layer_type(self, layer: int) -> str:
        return super().layer_type(layer).replace("indexed_attention", FULL)

    def attention(self, layer: int) -> Attention:
        sizes = (self.config.count(f"indexer_{each}") for each in ("n_heads", "head_dim", "budget", "compress_ratio"))
        return replace(super().attention(layer), indexer=Indexer(*sizes))

    def gate(self) -> str:
        return str(self.config.get("output_gate_type") or "silu")


class Qwen4Moe(Qwen4, types="qwen4_moe qwen4_moe_text qwen4_exp qwen4_exp_text"):
    defaults = {**Qwen3Next.defaults, **Qwen4.defaults}

    def experts(self, layer: int) -> Experts | None:
        return _experts(self, self.config.count("shared_expert_intermediate_size"))


def _experts(dialect: Dialect, shared_hidden: int) -> Experts:
    used, hidden = map(dialect.config.count, ("num_experts_per_tok", "moe_intermediate_size"))
    normalizes = bool(dialect.config.get("norm_topk_prob"))
    return Experts(dialect.expert_count(), used, hidden, shared_hidden, normalizes=normalizes)


def _is_sparse(dialect: Dialect, layer: int) -> bool:
    is_dense = layer in (dialect.config.get("mlp_only_layers") or ()) or not dialect.expert_count()
    return not is_dense and (layer + 1) % dialect.config.count("decoder_sparse_step", 1) == 0
