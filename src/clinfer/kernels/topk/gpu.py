"""The GPU schedule: rounds of radix select shrink each row to k entries, which are then sorted.

A work-group selects from a chunk, so a long row takes a few rounds. The last round sorts in local memory; more
entries than fit there go through a radix sort in global memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from clinfer.codegen.signature import Signature
from clinfer.ir.dtypes import computed_as
from clinfer.ir.expr import Size, ceil_div
from clinfer.ir.sizes import current
from clinfer.ir.value import Value
from clinfer.kernels.group import Group, scratch
from clinfer.kernels.launch import Launch
from clinfer.kernels.topk.keys import key_settings, key_type
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.target import Target

_SHORTEST_CHUNK = 4096
_SHRINK = 16  # a chunk is at least this many times k
_MOST_SORTED_LOCALLY = 1024
_ENTRY_BYTES, _COUNTS_BYTES = 16, 4 * 276  # in local memory
_MOST_SELECTED = 2**15  # the last round is one work-group for a row; beyond this, sorting all of it is quicker
_DIGIT_BITS, _RUN = 8, 8  # of the radix sort; a work-item takes a run of entries


@dataclass(frozen=True)
class _List:
    """For each row, `length` keys with their places in the input. Without those, it is the input itself."""

    length: Size
    keys: Value | None = None
    places: Value | None = None


def emit(group: Group, target: Target) -> list[Launch]:
    schedule = _Schedule(group, target)
    entries, k = _List(group.result.inputs[0].shape[1]), schedule.k
    most = _bound(k)
    if k <= _MOST_SORTED_LOCALLY or (k <= _MOST_SELECTED and entries.length >= 4 * k):
        chunk = max(_SHORTEST_CHUNK, _SHRINK * most)
        while entries.length >= 2 * chunk:
            entries = schedule.select(entries, entries.length // chunk)
        if k <= _MOST_SORTED_LOCALLY:
            schedule.select_and_sort(entries, most)
            return schedule.launches
        entries = schedule.select(entries, 1)
    schedule.sort(entries)
    return schedule.launches


def _bound(size: Size) -> int:
    """A power of two that the size stays within, under a guard."""
    bound = power_of_two_from(current(size))
    return bound if size <= bound else 0


class _Schedule:
    def __init__(self, group: Group, target: Target) -> None:
        self.group, self.target = group, target
        (self.x,), (self.rows, self.k) = group.result.inputs, group.result.shape
        self.index_type = group.signature(target).index_type
        self.launches: list[Launch] = []

    def select(self, entries: _List, chunks: Size) -> _List:
        kept = self._new_list(chunks * self.k)
        settings = {"CHUNKS": chunks, "selects": True}
        self._launch("select", self._signature(entries, kept), entries, settings, self.rows * chunks)
        return kept

    def select_and_sort(self, entries: _List, most: int) -> None:
        selects = not entries.length <= max(most, self.target.group_size)
        capacity = most if selects else _bound(entries.length)
        is_whole = selects or self.rows == 1  # a lone work-group keeps no other from starting, and may join a chain
        group_size = self.target.group_size if is_whole else min(self.target.group_size, max(capacity, 32))
        settings = {"CHUNKS": 1, "CAPACITY": capacity, "selects": selects, "counts_ranks": capacity <= group_size}
        local_bytes = _ENTRY_BYTES * capacity + _COUNTS_BYTES
        self._launch("select", self._signature(entries, None), entries, settings, self.rows, group_size, local_bytes)

    def sort(self, entries: _List) -> None:
        """Lowest digit first. What was selected has lost its order, so its places are the lowest digits."""
        place_bits = 0 if entries.keys is None else (_bound(self.x.shape[1]) - 1).bit_length()
        shifts = range(-place_bits // _DIGIT_BITS * _DIGIT_BITS, 8 * computed_as(self.x.dtype).itemsize, _DIGIT_BITS)
        run = _RUN if self.target.limits.local_memory >= 2**15 else 2
        blocks, digits = ceil_div(entries.length, run * self.target.group_size), self.rows * (1 << _DIGIT_BITS)
        scanners = min(self.target.group_size, max(32, power_of_two_from(current(blocks))))
        for shift in shifts:
            settings = {"BLOCKS": blocks, "RUN": run, "place_bits": -shifts[0]}
            table = scratch(digits * (blocks + 1), self.index_type)
            moved = None if shift == shifts[-1] else self._new_list(entries.length)
            counting, moving = self._signature(entries, None, table=table), self._signature(entries, moved)
            moving.read_plainly(table=table)
            counting.sizes["shift"] = moving.sizes["shift"] = shift
            self._launch("sort", counting, entries, settings | {"phase": "count"}, self.rows * blocks)
            scanning = self.group.signature(self.target, table=table)
            self._launch("sort", scanning, entries, settings | {"phase": "scan"}, digits, scanners)
            self._launch("sort", moving, entries, settings | {"phase": "move"}, self.rows * blocks)
            entries = moved or entries

    def _new_list(self, length: Size) -> _List:
        size = self.rows * length
        return _List(length, scratch(size, key_type(self.group.result)), scratch(size, self.index_type))

    def _signature(self, entries: _List, kept: _List | None, **writes: Value) -> Signature:
        """For a kernel that reads one list, and writes another or else the results."""
        if kept and kept.keys and kept.places:
            writes = {"kept_keys": kept.keys, "kept_places": kept.places}
        signature = self.group.signature(
            self.target, **writes or dict(zip(("values", "indices"), self.group.parts, strict=True))
        )
        signature.read_plainly(elements=self.x)
        if entries.keys and entries.places:
            signature.read_plainly(keys=entries.keys, places=entries.places)
        return signature

    def _launch(
        self,
        kind: str,
        signature: Signature,
        entries: _List,
        settings: Mapping[str, object],
        groups: Size,
        group_size: int = 0,
        local_bytes: int | None = None,
    ) -> None:
        settings = {**settings, **key_settings(self.group.result)}
        settings |= {"ROW_LENGTH": self.x.shape[1], "LENGTH": entries.length, "K": self.k}
        settings |= {"reads_input": entries.keys is None, "is_last": "values" in signature.writes}
        launch = self.group.launch(
            signature, f"topk/gpu_{kind}.cl", [], settings,
            groups=groups, group_size=group_size or self.target.group_size,
            schedule=f"radix {kind} {settings.get('phase', '')}".strip(), operations=self.rows * entries.length,
            local_bytes=local_bytes,
        )  # fmt: skip
        self.launches.append(launch)
