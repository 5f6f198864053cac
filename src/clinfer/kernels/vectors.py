"""Choosing how wide a kernel's vectors are."""

from clinfer.ir.expr import Size
from clinfer.runtime.target import Target


def lanes_for(extent: Size, target: Target) -> int:
    """The native width, unless a narrower one divides the axis and the native one would leave a slow remainder."""
    if not isinstance(extent, int):
        return target.lanes
    if extent < 4:
        return 1
    fitting = next((lanes for lanes in (16, 8, 4) if lanes <= target.lanes and extent % lanes == 0), None)
    return fitting or (target.lanes if extent > target.lanes else min(target.lanes, 1 << extent.bit_length() - 1))


def power_of_two_from(count: int) -> int:
    """The least power of two that is not below `count`."""
    return 1 << max(count - 1, 0).bit_length()
