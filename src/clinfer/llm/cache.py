"""Which blocks of the cache hold which tokens' keys and values. It only keeps the books: the memory is the step's.

Layers with the same window form a pool, in which a block has the same number in every layer. A full block is known
by a digest of all the tokens up to its end, so any sequence that starts with those tokens can share it.

Recurrent layers have a pool of states. A step reads a sequence's state from one slot and writes it to another, so a
state can be shared as a block is, and an interrupted step spoils none. States are large, so few are kept: one near the
end of each prompt, one where a prompt parted from an earlier one, and the latest that ends a block.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from clinfer.ir.expr import ceil_div

BLOCK = 16  # tokens
SNAPSHOTS = 2  # of states within one chunk of a prompt
_TURN_OPENING = 8  # tokens at the end of a prompt that a chat's next one may spell otherwise

Window: TypeAlias = int | None


def first_block(window: Window, position: int) -> int:
    """The first that the token at this position sees."""
    return max(position - window + 1, 0) // BLOCK if window else 0


@dataclass
class Lease:
    """What one sequence holds."""

    salt: bytes = b""  # stands for anything besides the tokens that the keys depend on
    length: int = 0  # the tokens that are computed
    digests: list[bytes] = field(default_factory=list)  # of its full blocks
    tables: dict[Window, list[int]] = field(default_factory=dict)  # its blocks, from the first that it still needs
    state: int | None = None
    coming: dict[int, int] = field(default_factory=dict)  # the slots for the states that the next step makes, by length
    marks: tuple[int, ...] = ()  # the lengths whose states are worth keeping
    passing: bytes | None = None  # the digest of the latest other state that it left behind


class Pool:
    def __init__(self, most: int, resize: Callable[[int], None], least: int = 16) -> None:
        self.size, self._most, self._least, self._resize = 0, most, least, resize
        self.known: dict[bytes, int] = {}
        self._digests: dict[int, bytes] = {}
        self._users: dict[int, int] = {}
        self._free: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()  # known but unused; the one to forget next comes first
        self._peak = 0

    @property
    def room(self) -> int:
        return self._most - len(self._users)

    def allocate(self, count: int) -> list[int]:
        """Prefixes that nobody uses are kept in as much memory again as was ever in use."""
        self._peak = max(self._peak, len(self._users) + count)
        limit = min(max(2 * self._peak, self._least), self._most)
        if (lacking := count - len(self._free)) > 0 and self.size < limit:
            size = min(max(self.size + lacking, self.size * 3 // 2, self._least), self._most)
            self._resize(size)
            self._free[:0], self.size = reversed(range(self.size, size)), size
        while len(self._free) < count:
            self.forget(self._digests[next(iter(self._idle))])
        return [self.hold(self._free.pop()) for _ in range(count)]

    def hold(self, block: int) -> int:
        self._idle.pop(block, None)
        self._users[block] = self._users.get(block, 0) + 1
        return block

    def release(self, block: int) -> None:
        self._users[block] -= 1
        if not self._users[block]:
            del self._users[block]
            if block in self._digests:
                self._idle[block] = None
            else:
                self._free.append(block)

    def publish(self, block: int, digest: bytes) -> None:
        if digest not in self.known:
            self.known[digest], self._digests[block] = block, digest

    def forget(self, digest: bytes) -> None:
        if (block := self.known.pop(digest, None)) is not None:
            del self._digests[block]
            if block in self._idle:
                del self._idle[block]
                self._free.append(block)


class Cache:
    def __init__(self, pools: Mapping[Window, Pool], states: Pool | None = None) -> None:
        self._pools, self._states = pools, states

    def match(self, tokens: Sequence[int], salt: bytes) -> Lease:
        """A lease on the longest prefix that is known. At least the last token is left to compute."""
        digests, length, parting = list[bytes](), 0, 0
        missing = dict.fromkeys(self._pools, -1)  # the last block so far that each pool lacks
        for block in range((len(tokens) - 1) // BLOCK):
            digests.append(_digest(digests[-1] if digests else salt, tokens, block))
            missing |= {window: block for window, pool in self._pools.items() if digests[-1] not in pool.known}
            if missing.get(None, -1) >= 0:
                break
            if all(last < first_block(window, (block + 1) * BLOCK) for window, last in missing.items()):
                parting = (block + 1) * BLOCK
                length = parting if not self._states or digests[-1] in self._states.known else length
        del digests[length // BLOCK :]
        tables = {
            window: [pool.hold(pool.known[each]) for each in digests[first_block(window, length) :]]
            for window, pool in self._pools.items()
        }
        state = self._states.hold(self._states.known[digests[-1]]) if self._states and length else None
        marks = parting if self._pools else 0, (len(tokens) - _TURN_OPENING) // BLOCK * BLOCK
        return Lease(salt, length, digests, tables, state, marks=marks)

    def reserve(self, lease: Lease, count: int) -> bool:
        """Finds blocks for that many more tokens, if there is room."""
        end = ceil_div(lease.length + count, BLOCK)
        if end == ceil_div(lease.length, BLOCK) and not self._states:  # as for most tokens
            return True
        lacking = {w: end - first_block(w, lease.length) - len(lease.tables.setdefault(w, [])) for w in self._pools}
        if any(lacking[window] > pool.room for window, pool in self._pools.items()):
            return False
        if self._states and not self._reserve_states(self._states, lease, lease.length + count):
            return False
        for window, pool in self._pools.items():
            if lacking[window] > 0:
                lease.tables[window] += pool.allocate(lacking[window])
        return True

    def advance(self, lease: Lease, tokens: Sequence[int], count: int) -> None:
        """Notes that so many more tokens are computed, and lets go of the blocks that a window has passed."""
        length, digests = lease.length + count, lease.digests
        filled = range(len(digests), length // BLOCK)
        for block in filled:
            digests.append(_digest(digests[-1] if digests else lease.salt, tokens, block))
        for window, pool in self._pools.items():
            table, first = lease.tables[window], first_block(window, lease.length)
            for block in filled:
                pool.publish(table[block - first], digests[block])
            for _ in range(first, first_block(window, length)):
                pool.release(table.pop(0))
        if self._states:
            self._advance_states(self._states, lease, length)
        lease.length = length

    def release(self, lease: Lease) -> None:
        """The last block first, since a prefix is of use without its end, but not without its start."""
        for window, table in lease.tables.items():
            while table:
                self._pools[window].release(table.pop())
        for slot in lease.state, *lease.coming.values():
            if self._states and slot is not None:
                self._states.release(slot)

    def _reserve_states(self, states: Pool, lease: Lease, end: int) -> bool:
        if next(iter(lease.coming), None) != end:
            while lease.coming:  # those of a step that was interrupted, and was of another size
                states.release(lease.coming.popitem()[1])
            if not states.room:
                return False
            wanted = [end, *{each for each in lease.marks if lease.length < each < end}][: states.room]
            lease.coming = dict(zip(wanted, states.allocate(len(wanted)), strict=True))
        return True

    def _advance_states(self, states: Pool, lease: Lease, end: int) -> None:
        if lease.state is not None:
            states.release(lease.state)
        for length, slot in lease.coming.items():
            if length % BLOCK == 0 and (digest := lease.digests[length // BLOCK - 1]) not in states.known:
                states.publish(slot, digest)
                if length not in lease.marks:
                    states.forget(lease.passing or b"")
                    lease.passing = digest
            if length != end:
                states.release(slot)
        lease.state, lease.coming = lease.coming[end], {}


def _digest(before: bytes, tokens: Sequence[int], block: int) -> bytes:
    return hashlib.sha256(before + array("i", tokens[block * BLOCK : (block + 1) * BLOCK]).tobytes()).digest()
