"""A folder's config.json as typed settings."""

from pathlib import Path
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.folder import rope
from clinfer.frontends.checkpoints.folder.dialects import DIALECTS, Dialect
from clinfer.frontends.checkpoints.folder.documents import interpreting, read_json
from clinfer.models import FAMILIES
from clinfer.models.settings import LARGEST_HEAD, LayerSettings, Settings

_DEFAULTS = {"rms_norm_eps": 1e-6, "hidden_act": "silu", "rope_theta": 1e4}
_ACTIVATIONS = {
    "silu": "silu", "swish": "silu", "relu": "relu", "gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh", "gelu_fast": "gelu_tanh",
}  # fmt: skip
_NEEDED = {"is_causal": True, "use_bidirectional_attention": False}


class Config:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "config.json"
        document = read_json(self._path)
        with interpreting(self._path):
            kind = self.kind = document["model_type"]
            if kind not in (known := sorted({*DIALECTS, *FAMILIES})):
                raise self._error(f"has the architecture {kind!r:.40}; clinfer runs {', '.join(known)}")
            self.dialect = DIALECTS.get(kind, Dialect(kind))
            # Gemma 3 comes with a model for images.
            self.entries = entries = {**_DEFAULTS, **self.dialect.defaults, **document}
            entries |= document.get("text_config") or {}
            self.ties_embeddings = bool(entries.get("tie_word_embeddings"))
            if (quantization := entries.get("quantization_config")) is not None:
                method = quantization.get("quant_method", "an unknown method")
                raise self._error(f"is quantised by {method}, which clinfer lacks: use the original or a GGUF file")
            for key, needed in _NEEDED.items():
                if entries.get(key) not in (None, needed):
                    raise self._error(f"has {key} = {entries[key]!r:.40}, which is not supported")

    def settings(self, vocabulary: int) -> Settings:
        entries, dialect = self.entries, self.dialect
        with interpreting(self._path):
            if (activation := entries[dialect.activation_key]) not in _ACTIVATIONS:
                raise self._error(f"has the activation {activation!r:.40}, which is not supported")
            width, heads = self.count("hidden_size"), self.count("num_attention_heads")
            kv_heads, size = self.count("num_key_value_heads", heads), self.count("head_dim", width // heads)
            if heads % kv_heads or size % 2 or size > LARGEST_HEAD:
                raise self._error(f"has {heads} heads of size {size} that share {kv_heads} keys")
            trained, hidden = self.count("max_position_embeddings"), self.count("intermediate_size")
            ropes, context = rope.read(entries, dialect, size, trained, self._error)
            scale = (self._positive("query_pre_attn_scalar") if dialect.has_query_scale else size) ** -0.5
            windows = map(self._window, range(self.count("num_hidden_layers")))
            layers = (LayerSettings(heads, kv_heads, size, hidden, ropes[bool(x)], scale, x) for x in windows)
            is_capped = dialect.caps_logits and entries.get("final_logit_softcapping") is not None
            return Settings(
                dialect.family, vocabulary, width, context, float(entries["rms_norm_eps"]), _ACTIVATIONS[activation],
                tuple(layers), logit_limit=self._positive("final_logit_softcapping") if is_capped else None,
            )  # fmt: skip

    def count(self, entry: str, default: int | None = None) -> int:
        found: Any = default if self.entries.get(entry) is None else self.entries[entry]
        if found is None:
            raise self._error(f"lacks the entry {entry!r}")
        if not isinstance(found, int) or not 0 < found < 2**31:
            raise self._error(f"needs a positive whole number as its {entry}, but has {found!r:.40}")
        return found

    def _positive(self, entry: str) -> float:
        if not (found := float(self.entries[entry])) > 0:
            raise self._error(f"needs a positive number as its {entry}, but has {found}")
        return found

    def _window(self, layer: int) -> int | None:
        entries, dialect = self.entries, self.dialect
        if not dialect.slides:
            return None
        if dialect.has_layer_types and entries.get("layer_types"):
            if (kind := entries["layer_types"][layer]) not in ("full_attention", "sliding_attention"):
                raise self._error(f"has {kind!r:.40} among its layer_types, which is not supported")
            slides = kind == "sliding_attention"
        else:
            slides = dialect.slides(entries, layer)
        is_off = "use_sliding_window" in dialect.defaults and not entries["use_sliding_window"]
        return self.count("sliding_window") if slides and not is_off and entries.get("sliding_window") else None

    def _error(self, problem: str) -> ModelError:
        return ModelError(f"'{self._path}' {problem}")
