"""The order in which a projection walks K: in runs, whose weights share words and are decoded together.

A format's run can need more registers than a GPU has. It is then cut into pieces, each of which takes the same few
places of every 32, since those are what share words.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from clinfer.codegen.hooks import Hook
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.formats import Format
from clinfer.ir.value import Value
from clinfer.runtime.target import Target

_SPAN, _MOST_PIECES, _LEAST_LENGTH = 32, 4, 16
_MOST_KEPT_WORDS = 10  # of a run, beyond which a CPU's compiler spills more than a rolled loop costs
_LEAST_REGISTERS = 128  # in which a compiler will fit a kernel, rather than spill


@dataclass(frozen=True)
class Walk:
    depth: int
    whole: int  # the length of the format's runs
    pieces: int = 1

    @classmethod
    def fitted(cls, depth: int, whole: int, registers: int, target: Target) -> "Walk":
        """A whole run takes that many `registers` once a compiler has moved all its loads to the front."""
        if target.is_cpu or target.architecture.is_fitted:
            return cls(depth, whole)
        room = max(target.architecture.register_bytes // 4, _LEAST_REGISTERS) * 3 // 4
        counts = [count for count in (1, 2, _MOST_PIECES) if whole // count >= _LEAST_LENGTH]
        return cls(depth, whole, next((count for count in counts if registers <= count * room), counts[-1]))

    @property
    def is_cramped(self) -> bool:
        return self.pieces == _MOST_PIECES

    @property
    def length(self) -> int:
        return self.whole // self.pieces

    def neighbours(self, group: int) -> int:
        """How many of a run's weights in a row lie in one group of this length."""
        if group % self.whole == 0:
            return self.length
        return math.gcd(group, _SPAN // self.pieces if self.pieces > 1 else self.whole)

    def axes(self, *, in_fours: bool = False, chunk: int = 1) -> dict[str, Size]:
        """Of a run, or of a step of four runs and a quarter of it; and then of the run's weights, or chunks of them."""
        count, together = self.depth // self.whole, 4 // self.pieces
        outer = {"step": ceil_div(count, together), "one": min(count, together)} if in_fours else {"one": count}
        return {**outer, "piece": self.pieces, "span": self.whole // _SPAN, "place": _SPAN // self.pieces // chunk}

    def position(self, index: Sequence[Size], chunk: int = 1) -> Size:
        """In K, from an index of `axes`."""
        *outer, piece, span, place = index
        one = outer[0] * (4 // self.pieces) + outer[1] if len(outer) > 1 else outer[0]
        return one * self.whole + span * _SPAN + piece * (_SPAN // self.pieces) + place * chunk

    @staticmethod
    def merge(hook: Hook) -> None:
        """So that a template passes the run, or its step and quarter, and the place in it."""
        hook.merge("run", "one", "piece")
        hook.merge("k", "span", "place")


@dataclass(frozen=True)
class BlockWalk(Walk):
    """A CPU's, for one row: through a format's whole block, if the scales of its groups share words.

    Hooks take each digit of a weight's place on its own, so that shifts are constant in a rolled loop over words.
    """

    runs: int = 1  # in a block
    spans: int = 1  # groups of a run that are multiplied in turns, since they share many words

    @classmethod
    def around(cls, walk: Walk, weights: Value, format: Format) -> "BlockWalk":
        runs = ceil_div(format.length, walk.whole) if format.group else 1
        spans = format.run // _SPAN if words_of(weights, format.run) > _MOST_KEPT_WORDS else 1
        return cls(walk.depth, walk.whole, runs=runs, spans=spans)

    def neighbours(self, group: int) -> int:
        return math.gcd(group, _SPAN)

    def axes(self, *, in_fours: bool = False, chunk: int = 1) -> dict[str, Size]:
        blocks = self.depth // self.whole // self.runs
        return {"block": blocks, "own": self.runs, "span": self.whole // _SPAN, "word": _SPAN // 4, "place": 4}

    def position(self, index: Sequence[Size], chunk: int = 1) -> Size:
        block, own, span, word, place = index
        return (block * self.runs + own) * self.whole + span * _SPAN + word * 4 + place

    @staticmethod
    def merge(hook: Hook) -> None:
        pass


def words_of(weights: Value, length: int) -> int:
    """The registers that this many weights of a row take, as they are loaded."""
    fields = sum(int(each.shape[-2]) * int(each.shape[-1]) for each in weights.inputs)
    return ceil_div(fields * length, int(weights.shape[-1]))
