"""The Gemmas."""

from dataclasses import replace
from typing import Any

from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.consistency import with_shared_kv
from clinfer.frontends.checkpoints.folder import rope
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.dialects.common import FULL, SLIDING, Dialect
from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.models.settings import Attention, Experts, LayerSettings


class _Gemma(Dialect):
    activation_key, bias_keys, has_gains_less_one = "hidden_activation", ("attention_bias",), True
    defaults = {
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
        "sliding_window": 4096, "query_pre_attn_scalar": 256, "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": True,
    }  # fmt: skip

    def more_settings(self) -> dict[str, Any]:
        return {"logit_limit": self.config.optional("final_logit_softcapping")}

    def attention(self, layer: int) -> Attention:
        return replace(super().attention(layer), scale=self.config.positive("query_pre_attn_scalar") ** -0.5)


class Gemma2(_Gemma, types="gemma2"):
    defaults = {
        **_Gemma.defaults, "max_position_embeddings": 8192, "final_logit_softcapping": 30, "attn_logit_softcapping": 50,
    }  # fmt: skip

    def usual_type(self, layer: int) -> str:
        return FULL if layer % 2 else SLIDING

    def attention(self, layer: int) -> Attention:
        return replace(super().attention(layer), softcap=self.config.optional("attn_logit_softcapping"))


class Gemma3(_Gemma, types="gemma3 gemma3_text"):
    family = "gemma3"
    defaults = {**_Gemma.defaults, "rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6}

    def usual_type(self, layer: int) -> str:
        return SLIDING if (layer + 1) % self.config.count("sliding_window_pattern") else FULL

    def rope_entries(self, kind: str) -> dict[str, Any]:
        return rope.by_layer_type(self.config, kind, self.config["rope_local_base_freq"])


class Gemma4(_Gemma, types="gemma4 gemma4_text gemma4_unified gemma4_unified_text"):
    family, has_gains_less_one = "gemma4", False
    defaults = {
        **_Gemma.defaults, "sliding_window": 512, "global_head_dim": 512, "hidden_size_per_layer_input": 256,
        "rope_parameters": {FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}},
    }  # fmt: skip
    names = {
        "embed_tokens_per_layer": "own_embeddings", "per_layer_model_projection": "own_projection",
        "per_layer_projection_norm": "own_norm", "per_layer_input_gate": "own_gate",
        "per_layer_projection": "own_output", "post_per_layer_input_norm": "post_own_norm", "layer_scalar": "scale",
        "router.proj": "router", "router.scale": "router_norm", "router.per_expert_scale": "expert_scales",
        "pre_feedforward_layernorm_2": "expert_norm", "post_feedforward_layernorm_1": "post_dense_norm",
        "post_feedforward_layernorm_2": "post_expert_norm",
        **{f"experts.{each}_proj": f"expert_{each}" for each in ("gate", "up", "gate_up", "down")},
    }  # fmt: skip

    def __init__(self, config: Config) -> None:
        if "unified" in config["model_type"]:
            config.setdefault("hidden_size_per_layer_input", 0)
        super().__init__(config)
        self._shared = config.count("num_kv_shared_layers", 0, least=0)

    def prepare(self, tensors: dict[Name, Tensor]) -> None:
        for layer in range(self.depth) if self.config.get("attention_k_eq_v") else ():
            if self.layer_type(layer) == FULL and (layer, "key") in tensors:
                tensors[layer, "value"] = tensors[layer, "key"]

    def more_settings(self) -> dict[str, Any]:
        width = self.config.count("hidden_size_per_layer_input", 0, least=0)
        return super().more_settings() | {"layer_embedding_width": width}

    def layers(self) -> tuple[LayerSettings, ...]:
        return with_shared_kv(super().layers(), self._shared)

    def layer_type(self, layer: int) -> str:
        return FULL if layer == self.depth - 1 else super().layer_type(layer)

    def usual_type(self, layer: int) -> str:
        return SLIDING if (layer + 1) % 6 else FULL

    def rope_entries(self, kind: str) -> dict[str, Any]:
        return rope.by_layer_type(self.config, kind, 1e4)

    def head_size(self, layer: int) -> int:
        return int(self._own(layer).get("head_dim") or super().head_size(layer))

    def attention(self, layer: int) -> Attention:
        usual = super().attention(layer)
        return replace(usual, scale=1, kv_heads=int(self._own(layer).get("num_key_value_heads") or usual.kv_heads))

    def hidden(self, layer: int) -> int:
        is_doubled = self.config.get("use_double_wide_mlp") and layer >= self.depth - self._shared
        return super().hidden(layer) * (2 if is_doubled else 1)

    def experts(self, layer: int) -> Experts | None:
        if not self.config.get("enable_moe_block"):
            return None
        used, hidden = map(self.config.count, ("top_k_experts", "moe_intermediate_size"))
        return Experts(self.expert_count(), used, hidden)

    def _own(self, layer: int) -> dict[str, Any]:
        """The entries in which a layer differs from the rest."""
        config = self.config
        if (listed := config.get("per_layer_config")) is not None:
            own: dict[str, Any] = {int(key): each for key, each in listed.items()}.get(layer, {})
            if others := own.keys() - {"head_dim", "num_key_value_heads"}:
                raise config.error(f"has {min(others)} in its per_layer_config, which is not supported")
            return own
        kv_heads = config.get("num_global_key_value_heads") if config.get("attention_k_eq_v") else None
        return (
            {"head_dim": config["global_head_dim"], "num_key_value_heads": kv_heads}
            if self.layer_type(layer) == FULL
            else {}
        )
