"""DeepSeek V3, and the GLMs that take after it."""

from dataclasses import replace

from clinfer.frontends.checkpoints import rope_scaling
from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.folder.dialects.common import FULL, Dialect
from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.models.settings import Attention, Experts, Latent


class Glm4Moe(Dialect, types="glm4_moe"):
    rotates_part, has_layer_types = True, False
    defaults = {
        "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
        "moe_intermediate_size": 1408, "num_experts_per_tok": 8, "n_shared_experts": 1, "n_routed_experts": 128,
        "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "norm_topk_prob": True,
        "num_nextn_predict_layers": 1,
    }  # fmt: skip

    def prepare(self, tensors: dict[Name, Tensor]) -> None:
        if self.family != "deepseek_v3" and bool(self.config.get("use_qk_norm")) != ((0, "query_norm") in tensors):
            raise self.config.error("has a use_qk_norm that does not agree with its tensors")

    def has_window(self) -> bool:
        return False

    def is_sparse(self, layer: int) -> bool:
        return layer >= self.config.count("first_k_dense_replace", least=0)

    def experts(self, layer: int) -> Experts | None:
        config = self.config
        used, hidden, groups, used_groups = map(
            config.count, ("num_experts_per_tok", "moe_intermediate_size", "n_group", "topk_group")
        )
        experts = Experts(
            self.expert_count(), used, hidden, hidden * config.count("n_shared_experts", least=0), "sigmoid",
            bool(config["norm_topk_prob"]), config.positive("routed_scaling_factor"), groups, used_groups,
        )  # fmt: skip
        return experts if self.is_sparse(layer) else None


class DeepSeekV3(Glm4Moe, types="deepseek_v3"):
    family, rotates_part = "deepseek_v3", False
    defaults = {
        **Glm4Moe.defaults, "max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "moe_intermediate_size": 2048,
        "n_routed_experts": 256, "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4,
        "first_k_dense_replace": 3, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 128, "v_head_dim": 128, "rope_interleave": True,
    }  # fmt: skip
    names = {
        "self_attn.q_a_proj": "query_down", "self_attn.q_a_layernorm": "query_norm", "self_attn.q_b_proj": "query",
        "self_attn.kv_a_proj_with_mqa": "latent", "self_attn.kv_a_layernorm": "latent_norm",
        "self_attn.kv_b_proj": "latent_up",
    }  # fmt: skip

    def head_size(self, layer: int) -> int:
        return self.config.count("qk_nope_head_dim") + self.rotated_size(layer)

    def rotated_size(self, layer: int) -> int:
        return self.config.count("qk_rope_head_dim")

    def attention(self, layer: int) -> Attention:
        config, usual, own = self.config, super().attention(layer), self.rope_entries(FULL)
        assert usual.rope
        is_scaled = own.get("rope_type", own.get("type", "default")) != "default"
        magnitude = rope_scaling.yarn_magnitude(own.get("factor", 1) if is_scaled else 1, own.get("mscale_all_dim", 0))
        ranks = config.count("q_lora_rank", 0, least=0), config.count("kv_lora_rank")
        return replace(
            usual, kv_heads=1, scale=usual.scale * magnitude**2,
            rope=replace(usual.rope, is_interleaved=bool(config["rope_interleave"])),
            latent=Latent(*ranks, config.count("v_head_dim"), 1e-6),  # whatever rms_norm_eps is
        )  # fmt: skip


class Glm4MoeLite(DeepSeekV3, types="glm4_moe_lite"):
    defaults = {
        **DeepSeekV3.defaults, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "moe_intermediate_size": 1536,
        "n_routed_experts": 64, "num_experts_per_tok": 4, "routed_scaling_factor": 1.8, "n_group": 1, "topk_group": 1,
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256,
    }  # fmt: skip

    def is_sparse(self, layer: int) -> bool:
        listed = self.config.get("mlp_layer_types")
        return bool(listed[layer] == "sparse" if listed else layer)
