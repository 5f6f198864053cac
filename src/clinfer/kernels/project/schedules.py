"""The ways to share out a projection. Each lists its candidates, the default first."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import Size, ceil_div
from clinfer.kernels.gemm.cpu import panel_width
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.target import Target

_WARPS_A_UNIT, _LEAST_WARPS = 12, 4
_STRIPS_A_CORE, _LONGEST_STRIP = 8, 32


@dataclass(frozen=True)
class Schedule:
    template: ClassVar[str]
    vectors: int  # of columns in a tile

    @property
    def items(self) -> int:
        return 1

    def row_blocks(self, rows: Size) -> Size:
        return rows

    def settings(self) -> dict[str, object]:
        return {}

    def local_bytes(self, run: int, sums: int) -> int | None:
        """See `Launch`."""
        return None


@dataclass(frozen=True)
class CpuRow(Schedule):
    template = "cpu_row"


@dataclass(frozen=True)
class CpuTiles(Schedule):
    template = "cpu_tiles"
    step: int  # through K; its decoded weights should stay in the first-level cache
    block_rows: int

    def row_blocks(self, rows: Size) -> Size:
        return ceil_div(rows, self.block_rows)

    def settings(self) -> dict[str, object]:
        return {"BLOCK_ROWS": self.block_rows, "STEP": self.step}


@dataclass(frozen=True)
class Gpu(Schedule):
    template = "gpu"
    slices: int
    staged_runs: int

    @property
    def items(self) -> int:
        return self.vectors * self.slices

    def settings(self) -> dict[str, object]:
        return {"SLICES": self.slices, "STAGED_RUNS": self.staged_runs}

    def local_bytes(self, run: int, sums: int) -> int:
        return self.staged_runs * (4 * run + 16) + self.items * (16 * sums + 4)


@dataclass(frozen=True)
class GpuRows(Schedule):
    template = "gpu_rows"
    slices: int
    rows: int

    @property
    def items(self) -> int:
        return 4 * self.vectors * self.slices

    def row_blocks(self, rows: Size) -> Size:
        return ceil_div(rows, self.rows)

    def settings(self) -> dict[str, object]:
        return {"SLICES": self.slices, "TILE_ROWS": self.rows}


def cpu_row() -> list[Schedule]:
    return [CpuRow(vectors) for vectors in (2, 1, 4)]


def strip_of(tiles: int, rows: int, target: Target) -> int:
    """The tiles of a work-item, which prepares x once and prefetches all but one. Cores finish up to a strip apart."""
    return max(1, min(tiles * rows // (_STRIPS_A_CORE * target.limits.compute_units), tiles, _LONGEST_STRIP))


def cpu_tiles(columns: int, depth: int, run: int, target: Target, block_rows: int | None) -> list[Schedule]:
    vectors = panel_width(columns, FLOAT32, target) // target.lanes
    steps = [max(n for n in range(run, max(run, most) + 1, run) if depth % n == 0) for most in (128, 64, 256)]
    return [
        CpuTiles(vectors, step, rows) for step in steps for rows in ([block_rows] if block_rows else (132, 66, 264))
    ]


def gpu(columns: int, depth: int, run: int, sums: int, target: Target) -> list[Schedule]:
    runs, found = depth // run, list[Schedule]()
    room = max(1, target.limits.local_memory * 2 // 3 // (4 * run + 16))
    # Wider tiles pay for a gate, and once x no longer fits in local memory, unless they leave units idle.
    is_wide = (runs > room or sums > 1) and columns >= 30 * target.limits.compute_units
    is_narrow = columns <= 2 * target.limits.compute_units  # such as a router
    is_deep = 64 < runs <= room and columns <= 16 * target.limits.compute_units  # whole panels would be too few
    shapes = [(8, 32)] * is_wide + [(1, 128)] * is_narrow + [(2, 128)] * is_deep + [(4, 64), (8, 32), (4, 32), (8, 16)]
    if target.architecture.is_fitted and is_wide and sums > 1:  # smaller groups leave less of the last wave empty
        shapes.insert(0, (4, 32))
    elif target.architecture.is_fitted and columns >= 256 * target.limits.compute_units:  # such as the head
        shapes.insert(0, (8, 16))
    for vectors, slices in shapes:
        vectors = min(vectors, target.group_size)
        slices = min(slices, target.group_size // vectors, power_of_two_from(runs))
        found.append(Gpu(vectors, slices, min(runs, room // slices * slices or room)))
    return found


def gpu_rows(rows: int, columns: int, runs: int, tile_rows: Sequence[int], target: Target) -> list[Schedule]:
    """K is split only as far as it takes to fill the device, since warps side by side share more of x."""
    found = list[Schedule]()
    for factor, height in itertools.product((1, 2, 0.5), tile_rows):
        most, warps = min(target.group_size // 32, power_of_two_from(ceil_div(runs, 4))), ceil_div(rows, height)
        wanted = ceil_div(_WARPS_A_UNIT * target.limits.compute_units, warps * ceil_div(columns, 32))
        slices = min(max(int(factor * min(most, power_of_two_from(wanted))), 1), most)
        found.append(GpuRows(8 * max(1, min(target.group_size // 32, _LEAST_WARPS) // slices), slices, height))
    return found
