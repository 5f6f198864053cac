"""The RoPE entries of a config.json."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from clinfer.frontends.checkpoints import rope_scaling
from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.ir.dtypes import Array
from clinfer.models.settings import LARGEST_HEAD
from clinfer.nn.rope import Rope

Entries = Mapping[str, Any]
ORIGINAL = "original_max_position_embeddings"


class Scaled(NamedTuple):
    rope: Rope
    context: int  # that it reaches


def gathered(config: Config) -> dict[str, Any]:
    """Since version 5, transformers has in one entry what used to lie about. Phi-3's length stays outside, and wins."""
    new, old = (present(config.get(key)) for key in ("rope_parameters", "rope_scaling"))
    own = present(config, "rope_theta", "partial_rotary_factor") | (old or new) | present(config, ORIGINAL)
    if new.get("rope_theta", own["rope_theta"]) != own["rope_theta"]:
        raise config.error("has both rope_parameters and rope_scaling, with different rope_theta: make them one entry")
    return own


def by_layer_type(config: Config, kind: str, local_base: float) -> dict[str, Any]:
    """Where layers with a window have their own, the older entries are for the others."""
    own = present(present(config.get("rope_parameters")).get(kind))
    if kind == "sliding_attention":
        return {"rope_theta": local_base} | own
    return present(config, "rope_theta") | own | present(config.get("rope_scaling"))


def read(config: Config, own: Entries, size: int, *, rotates_part: bool) -> Scaled:
    trained = config.count("max_position_embeddings")
    kind, original = own.get("rope_type", own.get("type", "default")), int(own.get(ORIGINAL, trained))
    share = own.get("partial_rotary_factor", 1)
    pairs = int(size * share if rotates_part else size) // 2
    base, factor = float(own["rope_theta"]), float(own.get("factor", trained / original))
    if size % 2 or not (0 < 2 * pairs <= size <= LARGEST_HEAD and base > 1 and factor > 0):
        raise config.error(f"rotates {2 * pairs} features of {size}, with the base {base} and the factor {factor}")
    plain = rope_scaling.frequencies(base, pairs)

    def listed(frequencies: Array) -> tuple[float, ...]:
        if frequencies.shape != (pairs,) or not np.isfinite(frequencies).all():
            raise config.error(f"has RoPE settings that do not give {pairs} finite frequencies")
        return tuple(frequencies.tolist())

    match kind:
        case "default" | "dynamic":  # the second only acts beyond the trained length
            rope = Rope(size, listed(plain))
        case "linear":
            rope = Rope(size, listed(plain / own["factor"]))
        case "proportional":  # the slow pairs stand still
            rope = Rope(size, listed(plain * (np.arange(pairs) < share * size // 2) / own.get("factor", 1)))
        case "llama3":
            bounds = own.get("low_freq_factor", 1), own.get("high_freq_factor", 4)
            rope = Rope(size, listed(rope_scaling.llama3(plain, own["factor"], original, bounds)))
        case "longrope" | "su" | "yarn" if kind != "yarn" or "long_factor" in own:
            short, long = (listed(plain / np.array(own[f"{each}_factor"], float)) for each in ("short", "long"))
            magnitude = own.get("attention_factor", math.sqrt(1 + math.log(max(factor, 1), original)))
            rope = Rope(size, short, float(magnitude), longest_short=original, long_frequencies=long)
        case "yarn":
            betas = own.get("beta_fast") or 32, own.get("beta_slow") or 1
            frequencies = rope_scaling.yarn(base, pairs, factor, original, betas, own.get("truncate", True))
            rope = Rope(size, listed(frequencies), _yarn_magnitude(own, factor))
            trained = max(trained, int(factor * original))
        case _:
            raise config.error(f"has RoPE scaling of type {kind!r:.40}, which is not supported")
    return Scaled(rope, trained)


def _yarn_magnitude(own: Entries, factor: float) -> float:
    scales = (own["mscale"], own["mscale_all_dim"]) if own.get("mscale") and own.get("mscale_all_dim") else (1, 0)
    above, below = (rope_scaling.yarn_magnitude(factor, each) for each in scales)
    return float(own.get("attention_factor", above / below))


def present(entries: Entries | None, *keys: str) -> dict[str, Any]:
    """Those that are not null, of all or of some."""
    return {key: value for key, value in (entries or {}).items() if value is not None and key in (keys or [key])}
