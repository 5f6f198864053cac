"""The RoPE entries of a config.json."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints import rope_scaling
from clinfer.frontends.checkpoints.folder.dialects import Dialect, Entries
from clinfer.ir.dtypes import Array
from clinfer.nn.rope import Rope

Error = Callable[[str], ModelError]


def read(entries: Entries, dialect: Dialect, size: int, trained: int, error: Error) -> tuple[tuple[Rope, Rope], int]:
    """The RoPE of layers without a window and of those with one, and the context that the first reaches."""
    # Since version 5, transformers gathers in one entry what used to lie about.
    gathered, scaling = (_present(entries.get(key)) for key in ("rope_parameters", "rope_scaling"))
    usual = _present({key: entries.get(key) for key in ("rope_theta", "partial_rotary_factor")})
    if dialect.has_local_rope:
        full = usual | _present(gathered.get("full_attention")) | scaling
        local = {"rope_theta": entries["rope_local_base_freq"]} | _present(gathered.get("sliding_attention"))
    else:
        full = local = usual | (scaling or gathered)
        if gathered.get("rope_theta", full["rope_theta"]) != full["rope_theta"]:
            raise error("has both rope_parameters and rope_scaling, with different rope_theta: make them one entry")
    # Phi-3 keeps this length outside, where it wins.
    key = "original_max_position_embeddings"
    outer = None if dialect.has_local_rope else entries.get(key)
    (first, context), (second, _) = (
        _rope(each | {key: outer or each.get(key, trained)}, dialect, size, trained, error) for each in (full, local)
    )
    return (first, second), context


def _rope(own: Entries, dialect: Dialect, size: int, trained: int, error: Error) -> tuple[Rope, int]:
    kind, original = own.get("rope_type", own.get("type", "default")), int(own["original_max_position_embeddings"])
    pairs = int(size * own.get("partial_rotary_factor", 1) if dialect.rotates_part else size) // 2
    base, factor = float(own["rope_theta"]), float(own.get("factor", trained / original))
    if not (0 < 2 * pairs <= size and base > 1 and factor > 0):
        raise error(f"rotates {2 * pairs} features of {size}, with the base {base} and the factor {factor}")
    plain = rope_scaling.frequencies(base, pairs)

    def listed(frequencies: Array) -> tuple[float, ...]:
        if frequencies.shape != (pairs,) or not np.isfinite(frequencies).all():
            raise error(f"has RoPE settings that do not give {pairs} finite frequencies")
        return tuple(frequencies.tolist())

    match kind:
        case "default" | "dynamic":  # the second only acts beyond the trained length
            return Rope(size, listed(plain)), trained
        case "linear":
            return Rope(size, listed(plain / own["factor"])), trained
        case "llama3":
            bounds = own.get("low_freq_factor", 1), own.get("high_freq_factor", 4)
            return Rope(size, listed(rope_scaling.llama3(plain, own["factor"], original, bounds))), trained
        case "longrope" | "su" | "yarn" if kind != "yarn" or "long_factor" in own:
            short, long = (listed(plain / np.array(own[f"{each}_factor"], float)) for each in ("short", "long"))
            magnitude = own.get("attention_factor", math.sqrt(1 + math.log(max(factor, 1), original)))
            return Rope(size, short, float(magnitude), longest_short=original, long_frequencies=long), trained
        case "yarn":
            betas = own.get("beta_fast") or 32, own.get("beta_slow") or 1
            frequencies = rope_scaling.yarn(base, pairs, factor, original, betas, own.get("truncate", True))
            return Rope(size, listed(frequencies), _yarn_magnitude(own, factor)), max(trained, int(factor * original))
    raise error(f"has RoPE scaling of type {kind!r:.40}, which is not supported")


def _yarn_magnitude(own: Entries, factor: float) -> float:
    scales = (own["mscale"], own["mscale_all_dim"]) if own.get("mscale") and own.get("mscale_all_dim") else (1, 0)
    above, below = (rope_scaling.yarn_magnitude(factor, each) for each in scales)
    return float(own.get("attention_factor", above / below))


def _present(entries: Entries | None) -> dict[str, Any]:
    return {key: value for key, value in (entries or {}).items() if value is not None}
