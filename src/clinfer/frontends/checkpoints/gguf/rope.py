"""The RoPE keys of a GGUF file."""

from collections.abc import Mapping
from typing import NamedTuple

from clinfer.frontends.checkpoints import rope_scaling
from clinfer.frontends.checkpoints.gguf.keys import Keys
from clinfer.ir.dtypes import Array
from clinfer.models.settings import LARGEST_HEAD
from clinfer.nn.rope import Rope

# Tensors that slow each pair of features down: always, or in a long sequence and in a short one.
DIVISORS = "rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"


class Scaled(NamedTuple):
    rope: Rope
    context: int  # that it reaches
    original: int
    sharpening: float  # of the scores, in latent attention


def read(keys: Keys, size: int, divisors: Mapping[str, Array]) -> Scaled:
    pairs, context = _pairs(keys, "rope.dimension_count", size, size), keys.count("context_length")
    base, kind = _base(keys), str(keys.take("rope.scaling.type", "linear"))
    if kind not in ("none", "linear", "yarn", "longrope"):
        raise keys.error(f"has RoPE scaling of type {kind[:40]!r}, which is not supported")
    factor = keys.number("rope.scaling.factor", keys.take("rope.scale_linear", 0)) or 1
    original = keys.count("rope.scaling.original_context_length", context)
    magnitude, all_dims = keys.number("rope.scaling.attn_factor", 1), 1.0
    betas = keys.number("rope.scaling.yarn_beta_fast", 0) or 32, keys.number("rope.scaling.yarn_beta_slow", 0) or 1
    if kind == "yarn":
        truncates = bool(keys.number("rope.scaling.yarn_truncate", 1))
        frequencies = rope_scaling.yarn(base, pairs, factor, original, betas, truncates)
        mscale, multiplier = 1.0, keys.number("rope.scaling.yarn_log_multiplier", 0)
        if keys.prefix == "deepseek2" and multiplier:  # whose files hold a tenth of it, for both
            mscale = multiplier = 10 * multiplier
        own, all_dims = (rope_scaling.yarn_magnitude(factor, each) for each in (mscale, multiplier))
        magnitude *= keys.number("rope.scaling.yarn_attn_factor", own / all_dims)
        context = max(context, int(factor * original))
    else:
        frequencies = rope_scaling.frequencies(base, pairs) / (1 if kind == "none" else factor)

    if any(each.shape != (pairs,) or not (each > 0).all() for each in divisors.values()):
        raise keys.error(f"needs {pairs} positive numbers in {' and '.join(divisors)}")
    always, long, short = DIVISORS
    if (long in divisors) != (short in divisors) or len(divisors) == len(DIVISORS):
        raise keys.error(f"needs {always}, or else both {long} and {short}")
    divided = {name: tuple((frequencies / divisors.get(name, 1)).tolist()) for name in DIVISORS}
    if long in divisors:
        rope = Rope(size, divided[short], magnitude, keys.architecture.interleaves_rope, original, divided[long])
    else:
        rope = Rope(size, divided[always], magnitude, keys.architecture.interleaves_rope)
    return Scaled(rope, context, original, all_dims**2)


def read_local(keys: Keys, size: int, usual: Rope) -> Rope:
    """That of layers with a window."""
    base = keys.number("rope.freq_base_swa", _base(keys), least=2)
    base = keys.number("rope.local.freq_base", base, least=2)  # Ollama's
    pairs = _pairs(
        keys, "rope.dimension_count_swa", size, 2 * len(usual.frequencies) if size == usual.head_size else size
    )
    return Rope(size, tuple(rope_scaling.frequencies(base, pairs).tolist()), is_interleaved=usual.is_interleaved)


def _base(keys: Keys) -> float:
    return keys.number("rope.freq_base", keys.take("rope.global.freq_base", 1e4), least=2)  # the second is Ollama's


def _pairs(keys: Keys, key: str, size: int, default: int) -> int:
    pairs = keys.count(key, default, least=2) // 2
    if size % 2 or not 2 * pairs <= size <= LARGEST_HEAD:
        raise keys.error(f"rotates {2 * pairs} features of heads of size {size}")
    return pairs
