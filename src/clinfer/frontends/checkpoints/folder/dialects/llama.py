"""Llama, and the model types that differ little from it."""

from dataclasses import replace
from typing import Any

from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.folder import rope
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.dialects.common import FULL, SLIDING, Dialect
from clinfer.frontends.checkpoints.tensors import Tensor, transposed
from clinfer.models.settings import Attention, Convolution, Experts, Recurrence, Temperature


class Llama(Dialect, types="llama"):
    defaults = {"max_position_embeddings": 2048}
    bias_keys = "attention_bias", "mlp_bias"

    def has_window(self) -> bool:
        return False


class Mistral(Dialect, types="mistral ministral"):
    family = "llama"
    defaults = {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}


class Mixtral(Dialect, types="mixtral"):
    has_layer_types = False
    defaults = {
        "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
        "num_local_experts": 8, "num_experts_per_tok": 2,
    }  # fmt: skip
    names = {
        "block_sparse_moe.gate": "router", "block_sparse_moe.experts.w1": "expert_gate",
        "block_sparse_moe.experts.w2": "expert_down", "block_sparse_moe.experts.w3": "expert_up",
    }  # fmt: skip

    def experts(self, layer: int) -> Experts:
        return Experts(self.expert_count(), self.config.count("num_experts_per_tok"), self.hidden(layer))


class Ministral3(Dialect, types="ministral3"):
    has_layer_types = False
    defaults = {
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "type": "yarn", "rope_theta": 1e6, "factor": 16, rope.ORIGINAL: 16384, "mscale": 1, "mscale_all_dim": 1,
            "llama_4_scaling_beta": 0.1,
        },
    }  # fmt: skip

    def attention(self, layer: int) -> Attention:
        own = self.rope_entries(FULL)
        beta = float(own.get("llama_4_scaling_beta", 0))
        return replace(
            super().attention(layer), temperature=Temperature(beta, int(own[rope.ORIGINAL])) if beta else None
        )


class SmolLm3(Dialect, types="smollm3"):
    bias_keys = "attention_bias", "mlp_bias"
    defaults = {
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "use_sliding_window": False,
        "no_rope_layer_interval": 4, "tie_word_embeddings": True,
    }  # fmt: skip

    def usual_type(self, layer: int) -> str:
        return FULL if self._rotates(layer) else SLIDING

    def attention(self, layer: int) -> Attention:
        return super().attention(layer) if self._rotates(layer) else replace(super().attention(layer), rope=None)

    def _rotates(self, layer: int) -> bool:
        listed = self.config.get("no_rope_layers")  # despite its name, 1 is for a layer that has RoPE
        return bool(listed[layer] if listed else (layer + 1) % self.config.count("no_rope_layer_interval"))


class Olmo3(Dialect, types="olmo3"):
    bias_keys = ("attention_bias",)
    defaults = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 5e5, "sliding_window": 4096}

    def usual_type(self, layer: int) -> str:
        return SLIDING if (layer + 1) % 4 else FULL

    def rope_entries(self, kind: str) -> dict[str, Any]:
        return rope.by_layer_type(self.config, kind, 5e5)


class Phi3(Dialect, types="phi3"):
    has_layer_types, rotates_part = False, True
    defaults = {"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, rope.ORIGINAL: 4096}


class GptOss(Dialect, types="gpt_oss"):
    bias_keys = ("attention_bias",)
    defaults = {
        "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
        "rope_theta": 1.5e5, "sliding_window": 128, "num_local_experts": 128, "num_experts_per_tok": 4,
        "swiglu_alpha": 1.702, "swiglu_limit": 7, "attention_bias": True,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": False, rope.ORIGINAL: 4096},
    }  # fmt: skip
    names = {
        "self_attn.sinks": "sinks", "mlp.router": "router", "mlp.experts.gate_up_proj": "expert_gate_up_pairs",
        "mlp.experts.gate_up_proj_bias": "expert_gate_up_pairs.bias", "mlp.experts.down_proj_bias": "expert_down.bias",
    }  # fmt: skip

    def prepare(self, tensors: dict[Name, Tensor]) -> None:
        for name, each in tensors.items():
            if name[1] in ("expert_gate_up_pairs", "expert_down") and each.type.format.name != "MXFP4":
                tensors[name] = transposed(each)

    def more_settings(self) -> dict[str, Any]:
        return {key: self.config.positive(key) for key in ("swiglu_alpha", "swiglu_limit")}

    def usual_type(self, layer: int) -> str:
        return FULL if layer % 2 else SLIDING

    def experts(self, layer: int) -> Experts:
        return Experts(self.expert_count(), self.config.count("num_experts_per_tok"), self.hidden(layer))


class Lfm2(Dialect, types="lfm2"):
    epsilon_key = "norm_eps"
    defaults = {
        "num_key_value_heads": 8, "max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6,
        "tie_word_embeddings": True, "conv_L_cache": 3, "intermediate_size": 12288, "block_multiple_of": 256,
        "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": True,
    }  # fmt: skip
    names = {
        "embedding_norm": "output_norm", "operator_norm": "attention_norm", "ffn_norm": "ffn_norm", "conv.conv": "conv",
        "conv.in_proj": "mixer_input", "conv.out_proj": "mixer_output", "self_attn.out_proj": "attention_output",
        "self_attn.q_layernorm": "query_norm", "self_attn.k_layernorm": "key_norm",
        "feed_forward.w1": "gate", "feed_forward.w2": "down", "feed_forward.w3": "up",
    }  # fmt: skip

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config["tie_word_embeddings"] = config.get("tie_embedding", config["tie_word_embeddings"])
        config["hidden_act"] = "silu"  # whatever it says

    def usual_type(self, layer: int) -> str:
        listed = self.config.get("full_attn_idxs")
        return FULL if listed is None or layer in listed else "conv"

    def mixer(self, layer: int) -> Attention | Recurrence | Convolution:
        is_conv = self.layer_type(layer) == "conv"
        return Convolution(self.config.count("conv_L_cache", least=2)) if is_conv else super().mixer(layer)

    def hidden(self, layer: int) -> int:
        config = self.config
        size = config.count("block_ff_dim", config["intermediate_size"])
        if not config["block_auto_adjust_ff_dim"]:
            return size
        size, multiple = 2 * size // 3, config.count("block_multiple_of")
        multiplier = config.optional("block_ffn_dim_multiplier")
        return -(-int(multiplier * size) // multiple) * multiple if multiplier else size
