"""Rotary position embeddings (RoPE)."""

from dataclasses import dataclass

import numpy as np

from clinfer.ir import build
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, apply, constant, where
from clinfer.ir.views import narrow


@dataclass(frozen=True)
class Rope:
    head_size: int
    frequencies: tuple[float, ...]  # of each pair of features, in radians a position; later features do not rotate
    magnitude: float = 1.0
    is_interleaved: bool = False  # a pair is two neighbours, rather than one feature from each half
    # LongRoPE: all of a sequence that is longer than this takes the long frequencies.
    longest_short: int | None = None
    long_frequencies: tuple[float, ...] = ()

    def table(self, positions: Value, lengths: Value) -> Value:
        """[positions, 2, head size]: the cos and the signed sin. `lengths` are those of the positions' sequences."""
        pairs, features = len(self.frequencies), np.arange(self.head_size)
        pair, side = divmod(features, 2) if self.is_interleaved else divmod(features, pairs)[::-1]
        rotates = features < 2 * pairs

        def by_feature(frequencies: tuple[float, ...]) -> Value:
            return constant(rotates * np.take(frequencies, pair % pairs), FLOAT32)

        frequencies = by_feature(self.frequencies)
        if self.longest_short is not None:
            is_long = lengths.reshape([lengths.size, 1, 1]) > self.longest_short
            frequencies = where(is_long, by_feature(self.long_frequencies), frequencies)
        angles = positions.cast(FLOAT32).reshape([positions.size, 1, 1]) * frequencies
        cos = apply("cos", angles) * constant(np.where(rotates, self.magnitude, 1), FLOAT32)
        sin = apply("sin", angles) * constant((side % 2 * 2 - 1) * self.magnitude, FLOAT32)
        return build.concat([cos, sin], 1)

    def rotate(self, heads: Value, table: Value) -> Value:
        """Rotates [positions, heads, head size]."""
        (position, head, feature), pairs = axes_of(heads.shape), len(self.frequencies)
        partner = feature + 1 - feature % 2 * 2 if self.is_interleaved else (feature + pairs) % (2 * pairs)
        cos, sin = narrow(table, 1, 0, 1), narrow(table, 1, 1, 1)
        return heads * cos + heads.reindex(heads.shape, [position, head, partner]) * sin
