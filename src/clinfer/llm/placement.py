"""Which device holds each part of a model, and how long a context they leave room for."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

from clinfer.errors import DeviceError
from clinfer.frontends.checkpoints.decoder import Block, Tensors
from clinfer.ir.dtypes import DType
from clinfer.llm import residents
from clinfer.llm.budget import SHARE, Budget
from clinfer.llm.cache import BLOCK
from clinfer.runtime.devices import Device

_USUAL_CONTEXT = 4096  # what a model that is spread leaves room for, unless it is given one
_FILL = 0.9  # of a device that is not the last; the rest is for a step's own values


class TooLargeError(DeviceError):
    """A model does not fit its devices. Nothing has been loaded."""


@dataclass(eq=False)
class Share:
    """One device's. The first has what lies outside the layers too."""

    device: Device
    outer: list[Tensors]
    blocks: list[Block] = field(default_factory=list)

    @property
    def parts(self) -> list[Tensors]:
        return [*self.outer, *(each.tensors for each in self.blocks)]

    @property
    def room(self) -> int:
        """In bytes, beside the weights."""
        return self.device.limits.memory - residents.size_of(self.parts)


@dataclass(frozen=True)
class Placing:
    name: str  # the model's
    outer: Tensors
    blocks: Sequence[Block]
    trained: int
    wanted: int | None  # context
    cache_type: DType

    def place(self, devices: Sequence[Device]) -> tuple[list[Share], int]:
        """The shares, and the context: what is wanted, or else the longest that fits, up to the trained one."""
        whole = [Share(devices[0], [self.outer], list(self.blocks))]
        usual, least = (min(self.wanted or each, self.trained) for each in (_USUAL_CONTEXT, BLOCK))
        gpus = next((count for count, each in enumerate(devices) if each.kind != "gpu"), len(devices))
        for context in usual, least:
            attempts = [self._spread(devices[:gpus], context, is_even=True)] if gpus > 1 else [whole]
            attempts += [self._spread(devices, context, is_even=False)] if len(devices) > 1 else []
            if shares := next((each for each in attempts if self._holds(each, context)), None):
                return shares, least if self.wanted else max(least, self._longest(shares))
        memory = " and ".join(
            f"{x.name}, which has {_mb(x.limits.memory)} in buffers of up to {_mb(x.limits.largest_buffer)}"
            for x in devices
        )
        raise TooLargeError(
            f"'{self.name}' is too large for {memory}: its weights take {_mb(residents.size_of(whole[0].parts))}, "
            f"and a context of {least} takes {_mb(Budget(self.blocks, self.cache_type).bytes_for(least))}"
        )

    def _longest(self, shares: list[Share]) -> int:
        checks = [(Budget(x.blocks, self.cache_type), x.room * SHARE, x.device.limits) for x in shares]

        def is_too_long(context: int) -> bool:
            return not all(budget.fits(context, room, limits) for budget, room, limits in checks)

        return bisect.bisect(range(1, self.trained + 1), False, key=is_too_long)

    def _holds(self, shares: list[Share], context: int) -> bool:
        return all(Budget(x.blocks, self.cache_type).fits(context, x.room, x.device.limits) for x in shares)

    def _spread(self, devices: Sequence[Device], context: int, *, is_even: bool) -> list[Share]:
        """Evenly, by their memory; or else each in turn, with experts last, since a token reads few of those."""
        units = self._units()
        if not is_even:
            units.sort(key=lambda unit: unit[0].half == "feed" and unit[0].settings.experts is not None)
        costs = [
            residents.size_of(x.tensors for x in unit) + Budget(unit, self.cache_type).bytes_for(context)
            for unit in units
        ]
        used = residents.size_of([self.outer])
        fill = (used + sum(costs)) / sum(each.limits.memory for each in devices) if is_even else _FILL
        shares = [Share(devices[0], [self.outer])]
        for unit, cost in zip(units, costs, strict=True):
            while len(shares) < len(devices) and used + cost / (1 + is_even) > fill * shares[-1].device.limits.memory:
                shares.append(Share(devices[len(shares)], []))
                used = 0
            shares[-1].blocks += unit
            used += cost
        order = {block: number for number, block in enumerate(self.blocks)}
        for share in shares:
            share.blocks.sort(key=order.__getitem__)
        return [each for each in shares if each.parts]

    def _units(self) -> list[list[Block]]:
        """Blocks that share keys and values stay together."""
        units: dict[tuple[int, str], list[Block]] = {}
        for block in self.blocks:
            units.setdefault((block.layer if block.kv_layer is None else block.kv_layer, block.half), []).append(block)
        return list(units.values())


def _mb(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
