"""Rotary position embeddings as a file describes them."""

import math
from dataclasses import dataclass

import numpy as np

from clinfer.frontends.gguf.contents import Contents
from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32, Array
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply, constant
from clinfer.ir.views import narrow

# Over the original context. Pairs that turn more often keep their pace, and slower ones are stretched.
_YARN_TURNS = {"rope.scaling.yarn_beta_fast": 32, "rope.scaling.yarn_beta_slow": 1}


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: Array  # of each pair, in radians a position
    magnitude: float
    head_size: int
    turns_neighbours: bool

    def turns(self, positions: Value) -> Value:
        """[positions, 2, head size]: what a feature and its partner are multiplied by. Layers share it."""
        pairs, features = len(self.frequencies), np.arange(self.head_size)
        pair, side = divmod(features, 2) if self.turns_neighbours else divmod(features, pairs)[::-1]
        is_turned = features < 2 * pairs
        angles = positions.cast(FLOAT32).reshape([positions.size, 1, 1]) * constant(
            is_turned * self.frequencies[pair % pairs], FLOAT32
        )
        cos = apply("cos", angles) * constant(np.where(is_turned, self.magnitude, 1), FLOAT32)
        return build.concat([cos, apply("sin", angles) * constant((side % 2 * 2 - 1) * self.magnitude, FLOAT32)], 1)

    def rotate(self, heads: Value, turns: Value) -> Value:
        """Of [positions, heads, head size]."""
        (position, head, feature), pairs = axes_of(heads.shape), len(self.frequencies)
        partner = feature + 1 - feature % 2 * 2 if self.turns_neighbours else (feature + pairs) % (2 * pairs)
        partners = heads.reindex(heads.shape, [position, head, partner])
        return heads * narrow(turns, 1, 0, 1) + partners * narrow(turns, 1, 1, 1)


def read(contents: Contents, head_size: int, context: int) -> tuple[Rope, Rope]:
    """For layers that see everything, and for those with a sliding window."""
    pairs = contents.count("rope.dimension_count", head_size, least=2) // 2
    if head_size % 2 or 2 * pairs > head_size:
        raise contents.error(f"turns {2 * pairs} features of heads of size {head_size}")
    base, local_base = (contents.number(key, 1e4, least=2) for key in ("rope.freq_base", "rope.freq_base_swa"))
    original = contents.count("rope.scaling.original_context_length", contents.count("context_length"))
    kind = str(contents.setting("rope.scaling.type", "linear"))
    if kind not in ("none", "linear", "yarn", "longrope"):
        raise contents.error(f"has RoPE scaling of type {kind[:40]!r}, which is not supported")
    factor = (
        1 if kind == "none" else contents.number("rope.scaling.factor", contents.setting("rope.scale_linear", 0)) or 1
    )
    magnitude, stretched = contents.number("rope.scaling.attn_factor", 1), np.ones(pairs)
    if kind == "yarn":
        turns = (contents.number(key, usual) or usual for key, usual in _YARN_TURNS.items())
        fast, slow = (pairs * math.log(original / (each * math.tau), base) for each in turns)
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), 2 * pairs - 1)
        stretched = np.clip((np.arange(pairs) - first) / max(last - first, 1e-3), 0, 1)
        magnitude *= contents.number("rope.scaling.yarn_attn_factor", 1 + 0.1 * math.log(max(factor, 1)))

    names = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
    always, long, short = (contents.take(name, pairs) if contents.has(name) else None for name in names)
    divisors = always or (long if context > original else short)
    exponents, layout = -np.arange(pairs) / pairs, (head_size, contents.architecture.turns_neighbours)
    frequencies = base**exponents / (divisors.decoded() if divisors else 1) * (1 - stretched + stretched / factor)
    return Rope(frequencies, magnitude, *layout), Rope(local_base**exponents, 1, *layout)
