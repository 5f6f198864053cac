"""A GGUF file's keys as typed settings."""

from collections.abc import Container, Mapping
from dataclasses import replace

from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.consistency import check, with_shared_kv
from clinfer.frontends.checkpoints.gguf import rope
from clinfer.frontends.checkpoints.gguf.keys import Keys
from clinfer.ir.dtypes import Array
from clinfer.models import FAMILIES
from clinfer.models.settings import (
    Attention,
    Convolution,
    Experts,
    Latent,
    LayerSettings,
    Recurrence,
    Settings,
    Temperature,
)


def read(keys: Keys, depth: int, vocabulary: int, names: Container[Name], divisors: Mapping[str, Array]) -> Settings:
    """The `names` of its tensors settle what its keys leave open, such as which layers have experts."""
    own, reader = keys.architecture, _Layers(keys, depth, names, divisors)
    layers = with_shared_kv(tuple(map(reader.layer, range(depth))), int(keys.own_number("attention.shared_kv_layers")))
    family = "mixtral" if own.family == "llama" and any(each.experts for each in layers) else own.family
    epsilon = keys.own_number("attention.layer_norm_epsilon") or keys.number("attention.layer_norm_rms_epsilon")
    settings = Settings(
        family, vocabulary, reader.width, reader.scaled.context, epsilon, own.activation, layers,
        has_logits=FAMILIES[family].is_causal,
        logit_limit=keys.own_number("final_logit_softcapping") or None,
        embedding_scale=keys.own_number("embedding_scale") or 1,
        residual_scale=keys.own_number("residual_scale") or 1,
        logit_divisor=keys.own_number("logit_scale") or 1,
        layer_embedding_width=int(keys.own_number("embedding_length_per_layer_input")),
    )  # fmt: skip
    keys.require_all_taken()
    return check(settings, keys.error)


class _Layers:
    def __init__(self, keys: Keys, depth: int, names: Container[Name], divisors: Mapping[str, Array]) -> None:
        self._keys, self._own, self._depth, self._names = keys, keys.architecture, depth, names
        self.width = keys.count("embedding_length")
        heads = max(
            keys.count_in(each, "attention.head_count", least=int(not self._own.recurrence)) for each in range(depth)
        )
        self._size = keys.count("attention.key_length", self.width // max(heads, 1))
        self._local_size = keys.count("attention.key_length_swa", self._size)
        self._latent = self._read_latent() if keys.own_number("attention.kv_lora_rank") else None
        for key, size in ("value_length", self._size), ("value_length_swa", self._local_size):
            if not self._latent and keys.count(f"attention.{key}", size) != size:
                raise keys.error(f"has a {keys.prefix}.attention.{key} other than its keys', which is not supported")
        self.scaled = rope.read(keys, keys.count("rope.dimension_count") if self._latent else self._size, divisors)
        self._local_rope = self.scaled.rope
        if self._own.has_local_rope:
            self._local_rope = rope.read_local(keys, self._local_size, self.scaled.rope)
        elif keys.take("rope.freq_base_swa", base := keys.take("rope.freq_base")) != base:
            raise keys.error(f"has a {keys.prefix}.rope.freq_base_swa of its own, which is not supported")

    def layer(self, number: int) -> LayerSettings:
        experts = self._experts(number) if self._own.has_experts else None
        return LayerSettings(
            self._mixer(number), self._keys.count_in(number, "feed_forward_length", 0, least=0), experts
        )

    def _mixer(self, number: int) -> Attention | Recurrence | Convolution:
        keys, own = self._keys, self._own
        if interval := int(keys.own_number("full_attention_interval")):
            is_recurrent = keys.flag_in(number, "attention.recurrent_layers", interval)
        else:
            is_recurrent = bool(own.recurrence) and not keys.count_in(number, "attention.head_count_kv", 1, least=0)
        if not is_recurrent:
            keys.take("shortconv.l_cache")
            return self._attention(number)
        if own.recurrence == "shortconv":
            return Convolution(keys.count("shortconv.l_cache", least=2))
        heads, key_heads = keys.count("ssm.time_step_rank"), keys.count("ssm.group_count")
        sizes = keys.count("ssm.state_size"), keys.count("ssm.inner_size") // heads
        return Recurrence(heads, key_heads, *sizes, keys.count("ssm.conv_kernel", least=2), own.tiles_heads)

    def _attention(self, number: int) -> Attention:
        keys, own = self._keys, self._own
        heads = keys.count_in(number, "attention.head_count")
        window = keys.count("attention.sliding_window", 0, least=0)
        window *= keys.flag_in(number, "attention.sliding_window_pattern")
        size, rotation = (self._local_size, self._local_rope) if window else (self._size, self.scaled.rope)
        scale = (self.width / heads if self._depth == own.depth_with_own_scale else size) ** -0.5
        scale = keys.number("attention.scale", 0) or scale * (self.scaled.sharpening if self._latent else 1)
        found = Attention(
            heads, keys.count_in(number, "attention.head_count_kv", heads), size, rotation, scale, window or None,
            softcap=keys.own_number("attn_logit_softcapping") or None, latent=self._latent,
        )  # fmt: skip
        if beta := keys.own_number("attention.temperature_scale"):
            found = replace(found, temperature=Temperature(beta, self.scaled.original))
        # Granite's files say by the second whether there is a RoPE at all.
        rotates = keys.flag_in(number, "attention.rope_pattern") and FAMILIES[own.family].is_causal
        rotates &= "rope.scaling.finetuned" not in own.keys or bool(keys.own_number("rope.scaling.finetuned"))
        return found if rotates else replace(found, rope=None)

    def _read_latent(self) -> Latent:
        """Newer files give the sizes of the cache under the usual keys, and those of a head under others."""
        keys = self._keys
        self._size = self._local_size = keys.count("attention.key_length_mla", 0, least=0) or self._size
        cached = keys.count("attention.value_length")
        value_size = keys.count("attention.value_length_mla", 0, least=0) or cached
        ranks = keys.count("attention.q_lora_rank", 0, least=0), keys.count("attention.kv_lora_rank")
        return Latent(*ranks, value_size, keys.number("attention.layer_norm_rms_epsilon"))

    def _experts(self, number: int) -> Experts | None:
        keys = self._keys
        dense = keys.count_in(number, "feed_forward_length", 0, least=0)
        hidden = keys.count_in(number, "expert_feed_forward_length", 0, least=0) or dense
        shared = keys.count("expert_shared_feed_forward_length", 0, least=0)
        gating = keys.count("expert_gating_func", 0, least=0) or 1 + ((number, "choice.bias") in self._names)
        if gating > 2:
            raise keys.error(f"has {keys.prefix}.expert_gating_func = {gating}, which is not supported")
        experts = Experts(
            keys.count("expert_count", 0, least=0), keys.count("expert_used_count", 0, least=0), hidden,
            shared or hidden * int(keys.own_number("expert_shared_count")), "softmax" if gating == 1 else "sigmoid",
            bool(keys.number("expert_weights_norm", True)), keys.number("expert_weights_scale", 0) or 1,
            *(keys.count(f"expert_group{each}_count", 0, least=0) or 1 for each in ("", "_used")),
        )  # fmt: skip
        is_leading = number < keys.count("leading_dense_block_count", 0, least=0)
        return experts if experts.count and not is_leading and (number, "router") in self._names else None
