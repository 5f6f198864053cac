"""What a step is told of its tokens. It all lies in one buffer of integers, so a step needs one transfer.

A batch is some sequences of equally many rows: one token each of many, a chunk of one's prompt, or texts to embed. A
shorter text repeats its last token, in rows that are stored nowhere.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clinfer.ir.dtypes import INT32, Array
from clinfer.ir.expr import Size, product, total
from clinfer.ir.sizes import LEAST_SYMBOL
from clinfer.ir.value import Value, placeholder
from clinfer.ir.views import narrow
from clinfer.llm.cache import BLOCK, SNAPSHOTS, Lease, Window, first_block

RESIDENT = "batch"
_NOWHERE = -1


class Work(NamedTuple):
    """The `size` tokens of a sequence that follow those which its lease holds. The last may be still to come."""

    tokens: Sequence[int]
    lease: Lease
    size: int


class Layout(NamedTuple):
    windows: tuple[Window, ...]
    has_states: bool
    is_causal: bool


class Places(NamedTuple):
    """Where a batch lies in one pool of the cache."""

    slots: Value  # [rows]: where each token's keys and values go
    ends: Value  # [sequences, tokens]: how far into its table each token sees
    tables: Value  # [sequences, blocks]


class States(NamedTuple):
    sources: Value  # [sequences]: the slot of each one's state, if it has one yet
    marks: Value  # [sequences, marks]: after how many tokens to keep a state
    targets: Value  # and where


class Batch(NamedTuple):
    sequences: Size
    tokens: Size
    ids: Value  # [rows], as are the next two
    positions: Value
    lengths: Value  # of each token's whole sequence
    places: dict[Window, Places]
    states: States | None


def pack(works: Sequence[Work], layout: Layout) -> tuple[Array, list[int]]:
    """The buffer, and the width of each pool's tables."""
    tokens = max(work.size for work in works)
    rows = [(x, x.lease.length + min(at, x.size - 1), at < x.size) for x in works for at in range(tokens)]
    numbers = [x.tokens[at] if at < len(x.tokens) else 0 for x, at, _ in rows] + [at for _, at, _ in rows]
    numbers += [max(len(x.tokens), at + 1) for x, at, _ in rows]
    if layout.has_states:
        numbers += [_NOWHERE if work.lease.state is None else work.lease.state for work in works]
        kept = [[(length - x.lease.length, slot) for length, slot in x.lease.coming.items()] for x in works]
        kept = [(each + [(each[0][0], _NOWHERE)] * SNAPSHOTS)[: _marks(tokens)] for each in kept]
        numbers += [pair[side] for side in (0, 1) for each in kept for pair in each]
    widths = []
    for window in layout.windows:
        slots, ends = [], []
        for work, position, is_real in rows:
            at = position - first_block(window, work.lease.length) * BLOCK if window else position
            slots.append(work.lease.tables[window][at // BLOCK] * BLOCK + at % BLOCK if is_real else _NOWHERE)
            ends.append(at + 1 if layout.is_causal else work.size)
        widths.append(max(LEAST_SYMBOL, *(len(work.lease.tables[window]) for work in works)))
        numbers += slots + ends
    for window, width in zip(layout.windows, widths, strict=True):
        for table in (work.lease.tables[window] for work in works):
            numbers += table + [0] * (width - len(table))
    return np.array(numbers, INT32), widths


def unpack(sequences: Size, tokens: Size, widths: Sequence[Size], layout: Layout) -> Batch:
    """Views of the buffer that `pack` makes."""
    rows, marks = sequences * tokens, _marks(tokens)
    shapes: list[tuple[Size, ...]] = [(rows,)] * 3
    shapes += [(sequences,), (sequences, marks), (sequences, marks)] * layout.has_states
    shapes += [(rows,), (sequences, tokens)] * len(widths)
    shapes += [(sequences, width) for width in widths]
    sizes = list(map(product, shapes))
    buffer = placeholder(RESIDENT, [total(sizes)], INT32)
    views = [narrow(buffer, 0, total(sizes[:at]), sizes[at]).reshape(shape) for at, shape in enumerate(shapes)]
    ids, positions, lengths, *rest = views
    states, rest = (States(*rest[:3]), rest[3:]) if layout.has_states else (None, rest)
    places = dict(zip(layout.windows, map(Places, rest[::2], rest[1::2], rest[2 * len(widths) :]), strict=True))
    return Batch(sequences, tokens, ids, positions, lengths, places, states)


def _marks(tokens: Size) -> int:
    return 1 if tokens == 1 else 1 + SNAPSHOTS
