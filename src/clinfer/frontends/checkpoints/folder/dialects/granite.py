"""The Granites."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.folder.dialects.common import FULL, LINEAR, Dialect
from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.models.settings import Attention, Convolution, Experts, Recurrence


class Granite(Dialect, types="granite"):
    family = "granite"
    bias_keys: ClassVar[tuple[str, ...]] = "attention_bias", "mlp_bias"
    defaults = {
        "max_position_embeddings": 2048, "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1,
        "attention_multiplier": 1,
    }  # fmt: skip

    def more_settings(self) -> dict[str, Any]:
        entries = "embedding_multiplier", "residual_multiplier", "logits_scaling"
        fields = "embedding_scale", "residual_scale", "logit_divisor"
        return dict(zip(fields, map(self.config.positive, entries), strict=True))

    def has_window(self) -> bool:
        return False

    def attention(self, layer: int) -> Attention:
        return replace(super().attention(layer), scale=self.config.positive("attention_multiplier"))


class GraniteHybrid(Granite, types="granitemoehybrid"):
    bias_keys = ("attention_bias",)
    defaults = {
        **Granite.defaults, "num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
        "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2,
    }  # fmt: skip
    names = {
        "block_sparse_moe.router.layer": "router", "block_sparse_moe.router": "router",
        "block_sparse_moe.input_linear": "expert_gate_up", "block_sparse_moe.experts.gate_up_proj": "expert_gate_up",
        "block_sparse_moe.output_linear": "expert_down", "block_sparse_moe.experts.down_proj": "expert_down",
        "shared_mlp.input_linear": "shared_gate_up", "shared_mlp.output_linear": "shared_down",
        "mamba.in_proj": "mixer_input", "mamba.conv1d": "conv", "mamba.dt_bias": "step.bias", "mamba.D": "skip",
        "mamba.A_log": "log_decay_rates", "mamba.norm": "mixer_norm", "mamba.out_proj": "mixer_output",
    }  # fmt: skip

    def prepare(self, tensors: dict[Name, Tensor]) -> None:
        for layer, name in [] if self.expert_count() else list(tensors):  # the shared expert is then the dense block
            tensors[layer, name.removeprefix("shared_")] = tensors.pop((layer, name))

    def usual_type(self, layer: int) -> str:
        return LINEAR

    def layer_type(self, layer: int) -> str:
        return {"mamba": LINEAR, "attention": FULL}.get(kind := super().layer_type(layer), kind)

    def mixer(self, layer: int) -> Attention | Recurrence | Convolution:
        config = self.config
        if self.layer_type(layer) != LINEAR:
            return super().mixer(layer)
        heads, groups, state, taps = (
            config.count(f"mamba_{each}") for each in ("n_heads", "n_groups", "d_state", "d_conv")
        )
        limits = config.get("time_step_limit") or (0, np.inf)
        low, high = (float(each["__float__"] if isinstance(each, dict) else each) for each in limits)
        size = int(config["mamba_expand"] * config.count("hidden_size")) // heads
        return Recurrence(
            heads, groups, state, size, taps, step_limits=None if (low, high) == (0, np.inf) else (low, high)
        )

    def attention(self, layer: int) -> Attention:
        usual = super().attention(layer)
        return usual if self.config.get("position_embedding_type") == "rope" else replace(usual, rope=None)

    def hidden(self, layer: int) -> int:
        return self.config.count("shared_intermediate_size")

    def experts(self, layer: int) -> Experts | None:
        if not (count := self.expert_count()):
            return None
        used, hidden = map(self.config.count, ("num_experts_per_tok", "intermediate_size"))
        return Experts(count, used, hidden, self.hidden(layer))
