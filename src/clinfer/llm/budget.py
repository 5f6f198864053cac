"""How much of a device's memory the cache may take."""

import bisect
from collections import defaultdict

from clinfer.errors import DeviceError
from clinfer.ir.dtypes import DType
from clinfer.ir.expr import ceil_div
from clinfer.llm.cache import BLOCK, Window
from clinfer.llm.step import CHUNK
from clinfer.models.settings import Settings
from clinfer.runtime.devices import Device
from clinfer.runtime.target import Limits

_SHARE = 0.75  # of what the weights leave; the rest is for a step's own values


class Budget:
    def __init__(self, settings: Settings, weights: int, limits: Limits) -> None:
        self._trained, self._weights, self._limits = settings.context, weights, limits
        self._left = limits.memory - weights
        self._elements = defaultdict[Window, list[int]](list)  # of a block, in each layer of a pool
        for layer in settings.layers:
            self._elements[layer.window].append(BLOCK * 2 * layer.kv_heads * layer.head_size)

    def context(self, wanted: int | None, dtype: DType, model: str, device: Device) -> int:
        """What is wanted, or else the longest that fits, and never more than the model was trained for."""
        if wanted is None:
            lengths = range(1, self._trained + 1)
            fitting = bisect.bisect(lengths, False, key=lambda each: not self._fits(each, dtype, _SHARE))
            wanted = max(fitting, BLOCK)
        context = min(wanted, self._trained)
        if not self._fits(context, dtype, 1):
            raise DeviceError(
                f"'{model}' is too large for {device.name}, which has {_mb(self._limits.memory)} in buffers of up to "
                f"{_mb(self._limits.largest_buffer)}: its weights take {_mb(self._weights)}, "
                f"and a context of {context} takes {_mb(self._bytes(context, dtype))}"
            )
        return context

    def blocks(self, context: int, dtype: DType) -> dict[Window, int]:
        """The most that each pool may grow to. All pools are full at about the same number of sequences."""
        needed = self._bytes(context, dtype)
        sequences = max(self._left * _SHARE, min(needed, self._left)) / needed
        return {
            window: min(int(_blocks(window, context) * sequences), self._most_blocks(window, dtype))
            for window in self._elements
        }

    def _fits(self, context: int, dtype: DType, share: float) -> bool:
        fit_buffers = all(_blocks(window, context) <= self._most_blocks(window, dtype) for window in self._elements)
        return fit_buffers and self._bytes(context, dtype) <= self._left * share

    def _bytes(self, context: int, dtype: DType) -> int:
        return sum(_blocks(window, context) * sum(each) for window, each in self._elements.items()) * dtype.itemsize

    def _most_blocks(self, window: Window, dtype: DType) -> int:
        return self._limits.largest_buffer // (max(self._elements[window]) * dtype.itemsize)


def _blocks(window: Window, context: int) -> int:
    """The most that one sequence holds."""
    return ceil_div(min(context, window + CHUNK + BLOCK) if window else context, BLOCK)


def _mb(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
