"""The tiles of the GPU schedule, and a model of their cost that picks one without timing anything."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from clinfer.errors import DeviceError
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.runtime.target import Target


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int

    @staticmethod
    def of(product: Value) -> "Problem":
        return Problem(*map(estimate, (*product.shape, product.inputs[0].shape[2])))

    def groups(self, tile_rows: int, tile_columns: int) -> int:
        return self.batch * math.ceil(self.rows / tile_rows) * math.ceil(self.columns / tile_columns)


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int  # of one step through K
    item_rows: int
    item_columns: int
    slices: int = 1  # split-K: this many parts of the work-group each take a share of every step

    def __str__(self) -> str:
        split = f", K split {self.slices} ways" if self.slices > 1 else ""
        return f"{self.rows}x{self.columns}x{self.depth} tiles, {self.item_rows}x{self.item_columns} an item{split}"

    @property
    def items(self) -> int:
        return self.rows // self.item_rows * (self.columns // self.item_columns) * self.slices

    @property
    def shared_elements(self) -> int:
        """Two stages of both operands; later the same memory holds each slice's sums."""
        return max(
            2 * (self.rows + self.columns) * self.depth, self.rows * self.columns * self.slices * (self.slices > 1)
        )


TILES = (
    Tile(128, 128, 8, 16, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(96, 128, 16, 12, 8),
    Tile(128, 96, 16, 8, 12),
    Tile(64, 128, 16, 8, 8),
    Tile(64, 64, 16, 8, 4),
    Tile(128, 16, 16, 4, 4),
    Tile(64, 32, 64, 8, 4, 4),
    Tile(64, 32, 32, 4, 4),
    Tile(32, 32, 64, 4, 4, 4),
    Tile(16, 32, 128, 4, 4, 8),
    Tile(16, 16, 128, 4, 4, 16),
    Tile(4, 16, 256, 4, 4, 64),
    # For devices with small work-groups or little local memory.
    Tile(16, 16, 8, 4, 4),
    Tile(4, 4, 4, 4, 4),
)


def ranked(problem: Problem, itemsize: int, is_decoded: bool, target: Target) -> list[Tile]:
    fitting = [
        tile
        for tile in TILES
        if tile.items <= target.group_size
        and tile.shared_elements * itemsize <= target.limits.local_memory
        and tile.item_rows * tile.item_columns * itemsize <= target.architecture.register_bytes // 2
    ]
    if not fitting:
        raise DeviceError("the device has too little local memory for a matrix product")
    return sorted(fitting, key=lambda tile: cost(problem, is_decoded, tile, target))


def reads_ahead(problem: Problem, is_decoded: bool, tile: Tile, target: Target) -> bool:
    """That loop is faster for large tiles, but leaves it to a compute unit's other groups to hide memory's latency.

    With weights that must be decoded, it is a tenth slower. Other makers' compilers spill it.
    """
    is_large = tile.slices == 1 and tile.item_rows * tile.item_columns >= 64
    is_crowded = problem.groups(tile.rows, tile.columns) > target.limits.compute_units
    return is_large and is_crowded and target.architecture.is_fitted and not is_decoded


def cost(problem: Problem, is_decoded: bool, tile: Tile, target: Target) -> float:
    """Blends the time to issue a compute unit's instructions with the time that its waves of groups wait for memory.

    The constants are a fit to 53 products from image and text networks on an H100; that for sides of 96, to 33 more.
    """
    per_unit = math.ceil(problem.groups(tile.rows, tile.columns) / target.limits.compute_units)
    steps = math.ceil(problem.depth / tile.depth)
    area, sums = tile.rows * tile.columns, tile.item_rows * tile.item_columns
    work = steps * tile.depth * (area / 128 + 0.31 * (tile.rows + tile.columns)) + 0.12 * area * tile.slices
    resident = min(32, 65536 // (tile.items * (1.5 * sums + 48)))
    if resident == 2 < per_unit and target.architecture.is_fitted:  # a unit that comes free takes two more at once
        per_unit += per_unit % 2
    work *= 1.05 if sums % 3 == 0 else 1  # as measured; such a tile wins where it fills the waves better
    if reads_ahead(problem, is_decoded, tile, target):
        work *= 0.86 if tile.item_rows == 12 else 0.96
    wait = steps * (1900 + tile.depth / tile.slices * sums / 2) + 14 * sums  # a lone group cannot keep a unit busy
    return math.hypot(per_unit * work, math.ceil(per_unit / resident) * wait)
