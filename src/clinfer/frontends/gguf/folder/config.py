"""A folder's config.json, as GGUF's settings."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.gguf.folder.documents import interpreting, read_json
from clinfer.ir.dtypes import Array

_ARCHITECTURES = {
    "llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "gemma3": "gemma3",
    "gemma3_text": "gemma3", "phi3": "phi3",
}  # fmt: skip
# Files may leave out what equals the defaults of transformers.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"rms_norm_eps": 1e-6},
    "qwen3": {"head_dim": 128},
    "gemma3": {
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window": 4096,
    },
}  # fmt: skip
_COUNTS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
}
_YARN = {"attention_factor": "yarn_attn_factor", "beta_fast": "yarn_beta_fast", "beta_slow": "yarn_beta_slow"}


class Config:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "config.json"
        document = read_json(self._path)
        with interpreting(self._path):
            kind = document["model_type"]
            if kind not in _ARCHITECTURES:
                raise self._error(f"has the architecture {kind!r:.40}; clinfer runs {', '.join(_ARCHITECTURES)}")
            self.architecture = _ARCHITECTURES[kind]
            given = document | (document.get("text_config") or {})  # Gemma 3 comes with a model for images
            self.entries = entries = _DEFAULTS.get(self.architecture, {}) | _present(given)
            if "quantization_config" in entries:
                method = entries["quantization_config"].get("quant_method", "an unknown method")
                raise self._error(f"is quantised by {method}, which clinfer lacks: use the original or a GGUF file")
            if self.architecture != "gemma3" and entries.get("hidden_act", "silu") != "silu":
                raise self._error(f"has the activation {entries['hidden_act']!r:.40}, which is not supported")
            self.heads = self._count("num_attention_heads")
            self.shared_heads = self._count("num_key_value_heads", self.heads)
            self.head_size = self._count("head_dim", self._count("hidden_size") // self.heads)

            # Since version 5, transformers gathers in one entry what used to lie about.
            rope = entries.get("rope_parameters") or entries.get("rope_scaling") or {}
            self._local_base = rope.get("sliding_attention", {}).get("rope_theta", entries.get("rope_local_base_freq"))
            self._rope = {"rope_theta": 1e4} | entries | _present(rope.get("full_attention", rope))
            self._rope_type = self._rope.get("rope_type", self._rope.get("type", "default"))
            self._turned = int(self.head_size * self._rope.get("partial_rotary_factor", 1))

    def metadata(self) -> dict[str, Any]:
        with interpreting(self._path):
            settings = {key: self._count(entry) for key, entry in _COUNTS.items()} | {
                "attention.head_count_kv": self.shared_heads,
                "attention.key_length": self.head_size,
                "attention.value_length": self.head_size,
                "attention.layer_norm_rms_epsilon": float(self.entries["rms_norm_eps"]),
                "final_logit_softcapping": self.entries.get("final_logit_softcapping"),
                "rope.dimension_count": self._turned,
                "rope.freq_base": float(self._rope["rope_theta"]),
                "rope.freq_base_swa": self._local_base,
                **{f"rope.scaling.{key}": value for key, value in self._rope_scaling().items()},
                **self._windows(),
            }
        named = {f"{self.architecture}.{key}": value for key, value in _present(settings).items()}
        return {"general.architecture": self.architecture, **named}

    def rope_divisors(self) -> dict[str, Array]:
        """Tensors that slow each pair of features down."""
        rope = self._rope
        with interpreting(self._path):
            if self._rope_type in ("longrope", "su"):
                return {
                    f"rope_factors_{each}.weight": np.array(rope[f"{each}_factor"], float) for each in ("long", "short")
                }
            if self._rope_type != "llama3":
                return {}
            frequencies = float(rope["rope_theta"]) ** -(np.arange(0, self._turned, 2) / self._turned)
            turns = frequencies * rope.get("original_max_position_embeddings", 8192) / math.tau
            bounds = rope.get("low_freq_factor", 1), rope.get("high_freq_factor", 4)
            return {"rope_freqs.weight": 1 / np.interp(turns, bounds, [1 / rope.get("factor", 8), 1])}

    def _rope_scaling(self) -> dict[str, Any]:
        rope, trained = self._rope, self._count("max_position_embeddings")
        original = rope.get("original_max_position_embeddings", trained)
        match self._rope_type:
            case "default" | "llama3" | "dynamic":  # the last only acts beyond the trained length
                return {"original_context_length": original} if self.architecture == "phi3" else {}
            case "linear":
                return {"type": "linear", "factor": rope["factor"]}
            case "yarn":
                tuning = {key: rope.get(entry) for entry, key in _YARN.items()}
                return {"type": "yarn", "factor": rope["factor"], "original_context_length": original, **tuning}
            case "longrope" | "su":
                magnitude = math.sqrt(1 + math.log(max(trained / original, 1), original))
                return {"original_context_length": original, "attn_factor": rope.get("attention_factor", magnitude)}
        raise self._error(f"has RoPE scaling of type {self._rope_type!r:.40}, which is not supported")

    def _windows(self) -> dict[str, Any]:
        entries = self.entries
        if self.architecture == "phi3":
            return {"attention.sliding_window": entries.get("sliding_window", 0)}
        if self.architecture != "gemma3":
            return {}
        slides = np.array([each == "sliding_attention" for each in entries.get("layer_types", [])])
        return {
            "attention.sliding_window": entries["sliding_window"],
            "attention.sliding_window_pattern": slides if slides.size else entries.get("sliding_window_pattern"),
        }

    def _count(self, entry: str, default: int | None = None) -> int:
        found = self.entries[entry] if default is None else self.entries.get(entry, default)
        if not isinstance(found, int) or not 0 < found < 2**31:
            raise self._error(f"needs a positive whole number as its {entry}, but has {found!r:.40}")
        return found

    def _error(self, problem: str) -> ModelError:
        return ModelError(f"'{self._path}' {problem}")


def _present(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value is not None}
