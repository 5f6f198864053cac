"""What a step is told of its tokens. It all lies in one buffer of integers, so a step needs one transfer.

A batch is some sequences of equally many tokens: one token each of many, or a chunk of one's prompt.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clinfer.ir.dtypes import INT32, Array
from clinfer.ir.expr import Size, total
from clinfer.ir.sizes import LEAST_SYMBOL
from clinfer.ir.value import Value, placeholder
from clinfer.ir.views import narrow
from clinfer.llm.cache import BLOCK, Lease, Window, first_block

RESIDENT = "batch"


class Work(NamedTuple):
    """The `size` tokens of a sequence that follow those which its lease holds."""

    tokens: Sequence[int]
    lease: Lease
    size: int


class Places(NamedTuple):
    """Where a batch lies in one pool of the cache."""

    slots: Value  # [rows]: where each token's keys and values go
    ends: Value  # [sequences, tokens]: how far into its table each token sees
    tables: Value  # [sequences, blocks]


class Batch(NamedTuple):
    ids: Value  # [rows], as are the next two
    positions: Value
    lengths: Value  # of each token's whole sequence
    places: dict[Window, Places]


def pack(works: Sequence[Work], windows: Sequence[Window]) -> tuple[Array, list[int]]:
    """The buffer, and the width of each pool's tables."""
    rows = [(work, at) for work in works for at in range(work.lease.length, work.lease.length + work.size)]
    numbers = [work.tokens[at] for work, at in rows] + [at for _, at in rows] + [len(work.tokens) for work, _ in rows]
    for window in windows:
        inside = [(x.lease.tables[window], at - first_block(window, x.lease.length) * BLOCK) for x, at in rows]
        numbers += [table[at // BLOCK] * BLOCK + at % BLOCK for table, at in inside] + [at + 1 for _, at in inside]
    widths = [max(LEAST_SYMBOL, *(len(work.lease.tables[window]) for work in works)) for window in windows]
    for window, width in zip(windows, widths, strict=True):
        for table in (work.lease.tables[window] for work in works):
            numbers += table + [0] * (width - len(table))
    return np.array(numbers, INT32), widths


def unpack(sequences: Size, tokens: Size, widths: dict[Window, Size]) -> Batch:
    """Views of the buffer that `pack` makes."""
    rows = sequences * tokens
    sizes = [rows] * (3 + 2 * len(widths)) + [sequences * width for width in widths.values()]
    buffer = placeholder(RESIDENT, [total(sizes)], INT32)
    ids, positions, lengths, *rest = (narrow(buffer, 0, total(sizes[:at]), size) for at, size in enumerate(sizes))
    pools = zip(widths.items(), rest[::2], rest[1::2], rest[2 * len(widths) :], strict=False)
    places = {
        window: Places(slots, ends.reshape([sequences, tokens]), tables.reshape([sequences, width]))
        for (window, width), slots, ends, tables in pools
    }
    return Batch(ids, positions, lengths, places)
