"""The tiles for matrix instructions, and a model of their cost that ranks them without timing anything."""

import math
from dataclasses import dataclass

from clinfer.codegen.capabilities import MatrixUnit
from clinfer.kernels.gemm.tiles import Problem
from clinfer.kernels.staging import CHUNK_BYTES
from clinfer.runtime.target import Target


@dataclass(frozen=True)
class MatrixTile:
    rows: int
    columns: int
    chunks: int  # of one step through K
    warp_rows: int
    warp_columns: int
    stages: int
    slices: int = 1  # split-K: this many parts of the work-group each take a share of every step

    def __str__(self) -> str:
        split = f", K split {self.slices} ways" if self.slices > 1 else ""
        stages = f"{self.stages} stages of {self.chunks * CHUNK_BYTES} bytes"
        return f"{self.rows}x{self.columns} tiles, {self.warp_rows}x{self.warp_columns} a warp, {stages}{split}"

    def items(self, unit: MatrixUnit) -> int:
        return unit.lanes * (self.rows // self.warp_rows) * (self.columns // self.warp_columns) * self.slices

    @property
    def shared_bytes(self) -> int:
        """The stages; later the same memory holds sums."""
        return max(self.stages * (self.rows + self.columns) * self.chunks * CHUNK_BYTES, 16 * self._line_bytes)

    def pass_down(self, unit: MatrixUnit) -> int:
        """How many blocks of rows each warp can leave in local memory at a time."""
        blocks, room = self.warp_rows // unit.rows, self.shared_bytes // (unit.rows * self._line_bytes)
        return max(count for count in range(1, room + 1) if blocks % count == 0)

    def registers(self, unit: MatrixUnit, is_decoded: bool) -> int:
        """Of a work-item without copies: its sums, its operands, and the chunks that are on their way."""
        operands = self.warp_rows // unit.rows * unit.row_words + self.warp_columns // 16 * unit.column_words
        turns = [math.ceil(lines * self.chunks / self.items(unit)) for lines in (self.rows, self.columns / 4)]
        fetched = 4 * turns[0] + (48 if is_decoded else 16) * turns[1]
        return self.warp_rows * self.warp_columns // unit.lanes + operands + fetched

    def resident(self, items: int, registers: float) -> float:
        """How many of its work-groups fit one of Hopper's compute units at once."""
        return min(228 * 1024 // (self.shared_bytes + 1024), 65536 // (items * min(255, registers)))

    @property
    def _line_bytes(self) -> int:
        """Of one row of each warp's sums."""
        return self.slices * (self.rows // self.warp_rows) * (self.columns + 8) * 4


TILES = (
    MatrixTile(128, 256, 4, 64, 64, 2),
    MatrixTile(128, 128, 4, 64, 64, 3),
    MatrixTile(128, 64, 8, 64, 32, 2),
    MatrixTile(128, 64, 4, 64, 32, 4),
    MatrixTile(128, 64, 4, 64, 32, 3),
    MatrixTile(128, 32, 4, 32, 32, 3),
    MatrixTile(128, 16, 4, 32, 16, 3),
    MatrixTile(64, 128, 8, 32, 64, 2),
    MatrixTile(64, 128, 4, 64, 32, 4),
    MatrixTile(64, 64, 8, 32, 32, 3),
    MatrixTile(64, 64, 8, 32, 32, 3, 2),
    MatrixTile(64, 64, 4, 32, 32, 3),
    MatrixTile(64, 32, 8, 32, 32, 4, 2),
    MatrixTile(32, 128, 8, 32, 32, 2),
    MatrixTile(32, 64, 8, 32, 32, 4, 2),
    MatrixTile(32, 32, 16, 32, 32, 3, 4),
    MatrixTile(32, 32, 16, 16, 32, 3, 4),
    MatrixTile(32, 16, 16, 16, 16, 4, 4),
    MatrixTile(16, 32, 16, 16, 16, 4, 4),
)
# bf16x3 is bound by the instructions and not by memory, so it pays to have sides that fill the last wave.
BF16X3_TILES = (
    MatrixTile(128, 128, 4, 64, 64, 3),
    MatrixTile(128, 96, 4, 64, 48, 3),
    MatrixTile(96, 128, 4, 48, 64, 3),
    MatrixTile(128, 64, 8, 64, 32, 2),
    MatrixTile(128, 64, 4, 64, 32, 3),
    MatrixTile(96, 64, 4, 48, 32, 3),
    MatrixTile(64, 64, 4, 32, 32, 3),
    MatrixTile(128, 16, 4, 32, 16, 3),
    MatrixTile(32, 32, 16, 32, 32, 3, 4),
    MatrixTile(32, 16, 16, 32, 16, 4, 4),
    MatrixTile(16, 16, 32, 16, 16, 3, 8),
)
# Chunks that pass through registers can only be one step ahead.
TWO_STAGE_TILES = (
    MatrixTile(128, 128, 4, 64, 32, 2),
    MatrixTile(128, 128, 4, 32, 32, 2),
    MatrixTile(128, 64, 4, 32, 32, 2),
    MatrixTile(128, 64, 4, 32, 16, 2),
    MatrixTile(64, 64, 4, 32, 32, 2),
    MatrixTile(64, 64, 4, 32, 16, 2),
    MatrixTile(64, 64, 8, 16, 16, 2),
    MatrixTile(32, 64, 8, 16, 16, 2),
    MatrixTile(32, 32, 8, 16, 16, 2, 2),
    MatrixTile(16, 32, 16, 16, 16, 2, 4),
)
_SPARE_REGISTERS = 80  # for addresses, and what a compiler loads early


def ranked(
    problem: Problem, chunk_length: int, is_decoded: bool, is_bf16x3: bool, unit: MatrixUnit, target: Target
) -> list[MatrixTile]:
    fitting = (
        tile
        for tile in (BF16X3_TILES if is_bf16x3 else TILES if unit.copies else TWO_STAGE_TILES)
        if tile.items(unit) <= target.group_size
        and tile.shared_bytes <= target.limits.local_memory
        and (unit.copies or tile.registers(unit, is_decoded) + _SPARE_REGISTERS <= unit.registers)
    )
    chunks, units = math.ceil(problem.depth / chunk_length), target.limits.compute_units
    return sorted(fitting, key=lambda tile: cost(problem, chunks, is_decoded, is_bf16x3, tile, tile.items(unit), units))


def cost(
    problem: Problem, chunks: int, is_decoded: bool, is_bf16x3: bool, tile: MatrixTile, items: int, compute_units: int
) -> float:
    """Blends a compute unit's work with the time that its waves of groups wait for memory, as `tiles` does.

    The constants are a fit to 62 products from ResNet, BERT and Llama on an H100, and to 53 in bf16x3. Its choices are
    5% and 2% from the best.
    """
    groups = problem.groups(tile.rows, tile.columns)
    per_unit, steps = math.ceil(groups / compute_units), math.ceil(chunks / tile.chunks)
    area, sums = tile.rows * tile.columns, tile.warp_rows * tile.warp_columns / 32
    multiplying = area / 256 * (1 + 12 / tile.warp_rows + 12 / tile.warp_columns) * (5.2 if is_bf16x3 else 1)
    fetching = 0.23 * (tile.rows + tile.columns) + 0.71 * tile.columns * is_decoded
    work = steps * (tile.chunks * (multiplying + fetching) + 0.13 * items) + 0.19 * area * tile.slices
    work *= 1.06 if is_bf16x3 and sums == 128 else 1  # as measured; they leave no register to spare
    decoding_turns = is_decoded * math.ceil(tile.columns / 4 * tile.chunks / items)
    wait = steps * (740 / (tile.stages - 1) + 27 + 1300 * decoding_turns) + 13 * sums
    wait += 0.86 * steps * tile.chunks * multiplying * is_bf16x3  # a warp cannot split and multiply at once
    return math.hypot(per_unit * work, math.ceil(per_unit / tile.resident(items, 1.5 * sums + 64)) * wait)
