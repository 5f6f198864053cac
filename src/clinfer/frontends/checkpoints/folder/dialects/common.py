"""What most model types mean by their config.json, and how they name their tensors."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.consistency import check
from clinfer.frontends.checkpoints.folder import rope
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.naming import Naming
from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.models.settings import Attention, Convolution, Experts, LayerSettings, Recurrence, Settings

DIALECTS: dict[str, type["Dialect"]] = {}
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"

ACTIVATIONS = {
    "silu": "silu", "swish": "silu", "relu": "relu", "gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh", "gelu_fast": "gelu_tanh", "sigmoid": "sigmoid",
}  # fmt: skip
_NAMING = Naming(
    re.compile(
        r"(?:(?:language_model|model|bert|roberta)\.)*(?:(?:layers|encoder\.layer)\.(?P<layer>[0-9]{1,9})\.)?"
        r"(?P<module>.+?)(?:\.weight|(?P<bias>\.bias))?"
    ),
    "model.layers.{}.",
    {
        "embed_tokens": "embeddings", "norm": "output_norm", "lm_head": "output", "input_layernorm": "attention_norm",
        "self_attn.q_proj": "query", "self_attn.k_proj": "key", "self_attn.v_proj": "value",
        "self_attn.qkv_proj": "qkv", "self_attn.q_norm": "query_norm", "self_attn.k_norm": "key_norm",
        "self_attn.o_proj": "attention_output", "post_attention_layernorm": "ffn_norm", "mlp.gate_proj": "gate",
        "mlp.up_proj": "up", "mlp.gate_up_proj": "gate_up", "mlp.down_proj": "down", "mlp.gate": "router",
        "mlp.gate.e_score_correction_bias": "choice.bias",
        **{f"mlp.experts.{each}_proj": f"expert_{each}" for each in ("gate", "up", "gate_up", "down")},
        **{f"mlp.shared_expert{s}.{x}_proj": f"shared_{x}" for x in ("gate", "up", "down") for s in ("", "s")},
    },
)  # fmt: skip
# Where blocks have a norm after them, the first of these names means what it says.
_POST_NORMS = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffn_norm",
}


class Dialect:
    family: ClassVar[str | None] = None  # None: the model type
    defaults: ClassVar[Mapping[str, Any]] = {}  # files may leave these out
    names: ClassVar[Mapping[str, str]] = {}  # of tensors, where they differ
    bias_keys: ClassVar[tuple[str, ...]] = ()
    activation_key: ClassVar[str] = "hidden_act"
    epsilon_key: ClassVar[str] = "rms_norm_eps"
    has_layer_types: ClassVar[bool] = True
    rotates_part: ClassVar[bool] = False  # of a head, by partial_rotary_factor
    has_gains_less_one: ClassVar[bool] = False

    def __init_subclass__(cls, types: str = "") -> None:
        DIALECTS.update(dict.fromkeys(types.split(), cls))

    def __init__(self, config: Config) -> None:
        self.config = config
        config.take_defaults({"rms_norm_eps": 1e-6, "hidden_act": "silu", "rope_theta": 1e4, **self.defaults})
        config.require("is_causal", True)
        config.require("use_bidirectional_attention", False, "vision")
        self.depth, self._rope = config.count("num_hidden_layers"), cache(self._read_rope)

    def naming(self, tensors: Mapping[str, Tensor]) -> Naming:
        has_post_norms = any("post_feedforward_layernorm" in each for each in tensors)
        return _NAMING.with_modules({**(_POST_NORMS if has_post_norms else {}), **self.names})

    def prepare(self, tensors: dict[Name, Tensor]) -> None:
        """Brings the tensors to the families' form, where that takes more than a name."""

    def settings(self, vocabulary: int) -> Settings:
        config, layers = self.config, self.layers()
        if (activation := config[self.activation_key]) not in ACTIVATIONS:
            raise config.error(f"has the activation {activation!r:.40}, which is not supported")
        settings = Settings(
            self.family or config["model_type"], vocabulary, config.count("hidden_size"), self.context(),
            float(config[self.epsilon_key]), ACTIVATIONS[activation], layers, **self.more_settings(),
        )  # fmt: skip
        return check(settings, config.error)

    def more_settings(self) -> dict[str, Any]:
        return {}

    def context(self) -> int:
        return self._rope(FULL, self.rotated_size(self.depth - 1)).context

    def layers(self) -> tuple[LayerSettings, ...]:
        found = ((self.mixer(each), each, self.experts(each)) for each in range(self.depth))
        return tuple(LayerSettings(mixer, self.hidden(each), experts) for mixer, each, experts in found)

    def layer_type(self, layer: int) -> str:
        listed = self.config.get("layer_types") if self.has_layer_types else None
        return str(listed[layer]) if listed else self.usual_type(layer)

    def usual_type(self, layer: int) -> str:
        return SLIDING

    def mixer(self, layer: int) -> Attention | Recurrence | Convolution:
        if (kind := self.layer_type(layer)) not in (FULL, SLIDING):
            raise self.config.error(f"has {kind!r:.40} among its layer_types, which is not supported")
        return self.attention(layer)

    def attention(self, layer: int) -> Attention:
        config, size, kind = self.config, self.head_size(layer), self.layer_type(layer)
        heads, rotation = config.count("num_attention_heads"), self._rope(kind, self.rotated_size(layer)).rope
        window = config.count("sliding_window") if kind == SLIDING and self.has_window() else None
        return Attention(heads, config.count("num_key_value_heads", heads), size, rotation, size**-0.5, window)

    def has_window(self) -> bool:
        is_off = "use_sliding_window" in self.defaults and not self.config["use_sliding_window"]
        return bool(self.config.get("sliding_window")) and not is_off

    def head_size(self, layer: int) -> int:
        return self.config.count(
            "head_dim", self.config.count("hidden_size") // self.config.count("num_attention_heads")
        )

    def rotated_size(self, layer: int) -> int:
        return self.head_size(layer)

    def rope_entries(self, kind: str) -> dict[str, Any]:
        return rope.gathered(self.config)

    def hidden(self, layer: int) -> int:
        return self.config.count("intermediate_size", 0, least=0)

    def experts(self, layer: int) -> Experts | None:
        return None

    def expert_count(self) -> int:
        """transformers takes any of three names for it. The one that a family prefers has the default."""
        given = [key for key in ("num_experts", "num_local_experts", "n_routed_experts") if key in self.config]
        return self.config.count(min(given, key=self.defaults.__contains__), 0, least=0)

    def _read_rope(self, kind: str, size: int) -> rope.Scaled:
        return rope.read(self.config, self.rope_entries(kind), size, rotates_part=self.rotates_part)
