"""A GGUF file's keys as typed settings."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clinfer.frontends.checkpoints import rope_scaling
from clinfer.frontends.checkpoints.gguf.keys import Keys
from clinfer.ir.dtypes import Array
from clinfer.models.settings import LARGEST_HEAD, LayerSettings, Settings
from clinfer.nn.rope import Rope

# Tensors that slow each pair of features down: always, or in a long sequence and in a short one.
ROPE_DIVISORS = "rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"


@dataclass(frozen=True)
class _Conventions:
    """What the files of an architecture take for granted."""

    interleaves_rope: bool = False
    activation: str = "silu"
    caps_logits: bool = False
    window_period: int = 0  # the last of each so many layers sees everything; with 0, none does
    has_local_rope: bool = False  # layers with a window have a base of their own, and no scaling
    depth_with_own_scale: int | None = None  # a model this deep scales its scores by its width over its heads


_CONVENTIONS = {
    "llama": _Conventions(interleaves_rope=True),
    "gemma3": _Conventions(
        activation="gelu_tanh", caps_logits=True, window_period=6, has_local_rope=True, depth_with_own_scale=62
    ),
}


def read(keys: Keys, vocabulary: int, divisors: Mapping[str, Array]) -> Settings:
    conventions = _CONVENTIONS.get(keys.family, _Conventions())
    width, depth = keys.count("embedding_length"), keys.count("block_count")
    head_size = keys.count("attention.key_length", width // keys.count_in(0, "attention.head_count"))
    for key in "attention.value_length", "attention.key_length_swa", "attention.value_length_swa":
        if keys.count(key, head_size) != head_size:
            raise keys.error(f"has a {keys.family}.{key} other than its heads' size, which is not supported")
    rope, context = _rope(keys, conventions, head_size, divisors)
    local_rope = _local_rope(keys, rope) if conventions.has_local_rope else rope

    def layer(number: int) -> LayerSettings:
        heads = keys.count_in(number, "attention.head_count")
        kv_heads = keys.count_in(number, "attention.head_count_kv", heads)
        if heads % kv_heads:
            raise keys.error(f"has {heads} heads that share {kv_heads} keys")
        usual_scale = (width / heads if depth == conventions.depth_with_own_scale else head_size) ** -0.5
        scale, window = keys.number("attention.scale", 0) or usual_scale, _window(keys, conventions, number)
        hidden = keys.count_in(number, "feed_forward_length")
        return LayerSettings(heads, kv_heads, head_size, hidden, local_rope if window else rope, scale, window)

    settings = Settings(
        keys.family, vocabulary, width, context, keys.number("attention.layer_norm_rms_epsilon"),
        conventions.activation, tuple(map(layer, range(depth))),
        logit_limit=(keys.number("final_logit_softcapping", 0) or None) if conventions.caps_logits else None,
    )  # fmt: skip
    keys.require_all_taken()
    return settings


def _window(keys: Keys, conventions: _Conventions, layer: int) -> int | None:
    window, key = keys.count("attention.sliding_window", 0, least=0), "attention.sliding_window_pattern"
    if isinstance(pattern := keys.take(key), np.ndarray) and len(pattern) == keys.count("block_count"):
        slides = bool(pattern[layer])
    else:
        period = keys.count(key, conventions.window_period, least=0)
        slides = not period or layer % period < period - 1
    return window if window and slides else None


def _rope(keys: Keys, conventions: _Conventions, size: int, divisors: Mapping[str, Array]) -> tuple[Rope, int]:
    """The RoPE of layers that see everything, and the context that it reaches."""
    pairs, context = keys.count("rope.dimension_count", size, least=2) // 2, keys.count("context_length")
    if size % 2 or not 2 * pairs <= size <= LARGEST_HEAD:
        raise keys.error(f"rotates {2 * pairs} features of heads of size {size}")
    base = keys.number("rope.freq_base", keys.take("rope.global.freq_base", 1e4), least=2)  # the second is Ollama's
    kind = str(keys.take("rope.scaling.type", "linear"))
    if kind not in ("none", "linear", "yarn", "longrope"):
        raise keys.error(f"has RoPE scaling of type {kind[:40]!r}, which is not supported")
    factor = keys.number("rope.scaling.factor", keys.take("rope.scale_linear", 0)) or 1
    original = keys.count("rope.scaling.original_context_length", context)
    magnitude = keys.number("rope.scaling.attn_factor", 1)
    betas = keys.number("rope.scaling.yarn_beta_fast", 0) or 32, keys.number("rope.scaling.yarn_beta_slow", 0) or 1
    if kind == "yarn":
        truncates = bool(keys.number("rope.scaling.yarn_truncate", 1))
        frequencies = rope_scaling.yarn(base, pairs, factor, original, betas, truncates)
        all_dims = rope_scaling.yarn_magnitude(factor, keys.number("rope.scaling.yarn_log_multiplier", 0))
        magnitude *= keys.number("rope.scaling.yarn_attn_factor", rope_scaling.yarn_magnitude(factor) / all_dims)
        context = max(context, int(factor * original))
    else:
        frequencies = rope_scaling.frequencies(base, pairs) / (1 if kind == "none" else factor)

    if any(each.shape != (pairs,) or not (each > 0).all() for each in divisors.values()):
        raise keys.error(f"needs {pairs} positive numbers in {' and '.join(divisors)}")
    always, long, short = ROPE_DIVISORS
    if (long in divisors) != (short in divisors) or len(divisors) == len(ROPE_DIVISORS):
        raise keys.error(f"needs {always}, or else both {long} and {short}")
    divided = {name: tuple((frequencies / divisors.get(name, 1)).tolist()) for name in ROPE_DIVISORS}
    if long in divisors:
        return Rope(size, divided[short], magnitude, conventions.interleaves_rope, original, divided[long]), context
    return Rope(size, divided[always], magnitude, conventions.interleaves_rope), context


def _local_rope(keys: Keys, rope: Rope) -> Rope:
    base = keys.number("rope.freq_base_swa", keys.take("rope.local.freq_base", 1e4), least=2)
    if keys.count("rope.dimension_count_swa", rotated := 2 * len(rope.frequencies)) != rotated:
        raise keys.error(f"has a {keys.family}.rope.dimension_count_swa of its own, which is not supported")
    frequencies = rope_scaling.frequencies(base, len(rope.frequencies))
    return Rope(rope.head_size, tuple(frequencies.tolist()), is_interleaved=rope.is_interleaved)
