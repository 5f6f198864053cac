"""How much of a device's memory the cache may take."""

from collections import defaultdict
from collections.abc import Iterable

from clinfer.frontends.checkpoints.decoder import Block
from clinfer.ir.dtypes import FLOAT32, DType
from clinfer.ir.expr import ceil_div
from clinfer.llm.cache import BLOCK
from clinfer.llm.paging import STATES, buffer_name
from clinfer.runtime.target import Limits

CHUNK = 512  # the most tokens of a prompt at a time
SHARE = 0.75  # of what the weights leave; the rest is for a step's own values


def buffers_of(blocks: Iterable[Block], dtype: DType) -> dict[object, dict[str, int]]:
    """For each pool, the bytes that one of its blocks or slots takes in each buffer."""
    pools = defaultdict[object, dict[str, int]](dict)
    for block in blocks:
        for name, size in block.rows.items():
            pools[block.settings.window][buffer_name(block.layer, name)] = BLOCK * size * dtype.itemsize
        for name, size in block.states.items():
            pools[STATES][buffer_name(block.layer, name)] = size * FLOAT32.itemsize
    return dict(pools)


class Budget:
    def __init__(self, blocks: Iterable[Block], dtype: DType) -> None:
        self._pools = {pool: list(each.values()) for pool, each in buffers_of(blocks, dtype).items()}

    def bytes_for(self, context: int) -> int:
        """What one sequence may take."""
        return sum(_units(pool, context) * sum(each) for pool, each in self._pools.items())

    def fits(self, context: int, room: float, limits: Limits) -> bool:
        largest = max((_units(pool, context) * max(each) for pool, each in self._pools.items()), default=0)
        return largest <= limits.largest_buffer and self.bytes_for(context) <= room

    def most(self, context: int, room: int, limits: Limits) -> dict[object, int]:
        """How far each pool may grow. Blocks may take half of what is left over, and so may states."""
        needs = {pool: _units(pool, context) * sum(each) for pool, each in self._pools.items()}
        total, states = sum(needs.values()), needs.get(STATES, 0)
        spare = max(room * SHARE - total, min(room - total, 0))
        spares = {pool: spare / 2 * (1 if pool == STATES else needs[pool] / (total - states)) for pool in needs}
        if len(needs) == 1 or not states:
            spares = {pool: 2 * each for pool, each in spares.items()}
        return {
            pool: min(int((needs[pool] + spares[pool]) // sum(each)), limits.largest_buffer // max(each))
            for pool, each in self._pools.items()
        }


def _units(pool: object, context: int) -> int:
    """The most that one sequence needs."""
    if pool == STATES:
        return 2
    return ceil_div(min(context, pool + CHUNK + BLOCK) if isinstance(pool, int) else context, BLOCK)
