"""For passes that recognise a formula."""

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.indexing import axes_of
from clinfer.ir.sizes import equal
from clinfer.ir.value import Value
from clinfer.ir.views import is_view
from clinfer.passes.fold import LARGEST_FOLDED

_ALONG_ROWS = {"add": "sum", "max": "largest"}


class Step:
    """A value as a `match` statement takes it: a function's name and its operands, looking through a broadcast.

    Reductions along the last axis are "sum" and "largest".
    """

    __match_args__ = ("function", "operands")

    def __init__(self, seen: Value) -> None:
        self.seen, self.value = seen, unbroadcast(seen)

    @property
    def function(self) -> str | None:
        op = self.value.op
        if isinstance(op, p.Reduce) and op.axes == (self.value.rank - 1,):
            return _ALONG_ROWS.get(op.function)
        return op.function if isinstance(op, p.Map) else None

    @property
    def operands(self) -> list["Step"]:
        return list(map(Step, self.value.inputs))


def unbroadcast(value: Value) -> Value:
    """What `broadcast_to` was called on, if it made this value."""
    if not isinstance(value.op, p.Reindex) or value.inputs[0].rank > value.rank:
        return value
    source = value.inputs[0]
    extra = value.rank - source.rank
    wanted = tuple(0 if own == 1 else i for own, i in zip(source.shape, axes_of(value.shape)[extra:], strict=True))
    pairs = zip(source.shape, value.shape[extra:], strict=True)
    is_broadcast = value.op == p.Reindex(wanted) and all(own == 1 or equal(own, size) for own, size in pairs)
    return unbroadcast(source) if is_broadcast else value


def number(value: Value) -> float | None:
    """The number that all its elements are, if it is a view of a small constant."""
    while is_view(value) and getattr(value.op, "fill", None) is None:
        value = value.inputs[0]
    if not value.is_constant or int(value.size) > LARGEST_FOLDED:
        return None
    distinct = np.unique(reference.evaluate([value])[0])
    return float(distinct[0]) if distinct.size == 1 else None
