"""Handing a GPU its work in portions. Linux resets an Adreno or a Mali that is busy with one for half a second."""

import itertools
from collections.abc import Iterator, Sequence

from clinfer.ir.expr import ceil_div
from clinfer.ir.sizes import evaluator
from clinfer.runtime.plan import Plan

_PORTIONS_A_SECOND = 50  # at the peak rate, so that kernels with a tenth of that are safe too
_OPERATIONS_A_BYTE = 16  # that take as long as moving it
PORTION = 64  # in ticks. A launch counts as one at least, so that the device does not wait for the host either.


class Pacing:
    def __init__(self, plan: Plan, peak_rate: int | None) -> None:
        kernels = [each.kernel for each in plan.dispatches]
        tick = peak_rate and max(1, peak_rate // _PORTIONS_A_SECOND // PORTION)
        texts = [f"1 + ({x.operations} + {_OPERATIONS_A_BYTE} * ({x.bytes_moved})) // {tick}" for x in kernels]
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        self.places = [places[text] for text in texts]  # of each dispatch in `ticks`
        self.ticks = evaluator(plan.symbols, places if tick else [1] * len(places))


def pieces(groups: int, ticks: int) -> list[range]:
    """A launch's work-groups in runs that each fit in a portion, if one does."""
    if ticks <= PORTION:
        return [range(groups)]
    step = max(1, groups * PORTION // ticks)
    step = ceil_div(groups, ceil_div(groups, step))  # evenly
    return [range(first, min(first + step, groups)) for first in range(0, groups, step)]


def flushes(ticks: Sequence[float]) -> Iterator[int]:
    """The numbers of launches after which to flush."""
    given = 0.0
    for count, (own, following) in enumerate(itertools.pairwise(ticks), 1):
        if (given := given + own) + following > PORTION:
            given = 0
            yield count
