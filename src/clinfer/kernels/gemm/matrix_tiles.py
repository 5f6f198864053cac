"""The tiles for matrix instructions, and a model of their cost that ranks them without timing anything."""

import math
from dataclasses import dataclass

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

    @property
    def items(self) -> int:
        return 32 * (self.rows // self.warp_rows) * (self.columns // self.warp_columns) * self.slices

    @property
    def shared_bytes(self) -> int:
        """The stages; later the same memory holds sums."""
        return max(self.stages * (self.rows + self.columns) * self.chunks * CHUNK_BYTES, self._sums_bytes)

    @property
    def pass_down(self) -> int:
        """How many blocks of 16 rows each warp can leave in local memory at a time."""
        blocks, room = self.warp_rows // 16, self.shared_bytes // self._sums_bytes
        return max(count for count in range(1, room + 1) if blocks % count == 0)

    @property
    def _sums_bytes(self) -> int:
        return self.slices * (self.rows // self.warp_rows) * 16 * (self.columns + 8) * 4


TILES = (
    MatrixTile(128, 256, 4, 64, 64, 2),
    MatrixTile(128, 128, 4, 64, 64, 3),
    MatrixTile(128, 64, 8, 64, 32, 2),
    MatrixTile(128, 64, 4, 64, 32, 4),
    MatrixTile(128, 64, 4, 64, 32, 3),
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


def ranked(problem: Problem, chunk_length: int, is_decoded: bool, is_bf16x3: bool, target: Target) -> list[MatrixTile]:
    fitting = (
        tile
        for tile in (BF16X3_TILES if is_bf16x3 else TILES)
        if tile.items <= target.group_size and tile.shared_bytes <= target.limits.local_memory
    )
    chunks, units = math.ceil(problem.depth / chunk_length), target.limits.compute_units
    return sorted(fitting, key=lambda tile: _cost(problem, chunks, is_decoded, is_bf16x3, tile, units))


def _cost(
    problem: Problem, chunks: int, is_decoded: bool, is_bf16x3: bool, tile: MatrixTile, compute_units: int
) -> float:
    """Blends a compute unit's work with the time that its waves of groups wait for memory, as `tiles` does.

    The constants are a fit to 62 products from ResNet, BERT and Llama on an H100, and to 53 in bf16x3. Its choices are
    5% and 2% from the best.
    """
    groups = problem.batch * math.ceil(problem.rows / tile.rows) * math.ceil(problem.columns / tile.columns)
    per_unit, steps = math.ceil(groups / compute_units), math.ceil(chunks / tile.chunks)
    area, sums = tile.rows * tile.columns, tile.warp_rows * tile.warp_columns / 32
    multiplying = area / 256 * (1 + 12 / tile.warp_rows + 12 / tile.warp_columns) * (5.2 if is_bf16x3 else 1)
    fetching = 0.23 * (tile.rows + tile.columns) + 0.71 * tile.columns * is_decoded
    work = steps * (tile.chunks * (multiplying + fetching) + 0.13 * tile.items) + 0.19 * area * tile.slices
    decoding_turns = is_decoded * math.ceil(tile.columns / 4 * tile.chunks / tile.items)
    wait = steps * (740 / (tile.stages - 1) + 27 + 1300 * decoding_turns) + 13 * sums
    wait += 0.86 * steps * tile.chunks * multiplying * is_bf16x3  # a warp cannot split and multiply at once
    resident = min(228 * 1024 // (tile.shared_bytes + 1024), 65536 // (tile.items * min(255, 1.5 * sums + 64)))
    return math.hypot(per_unit * work, math.ceil(per_unit / resident) * wait)
