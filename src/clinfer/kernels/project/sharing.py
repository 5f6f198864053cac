"""When the rows of a projection share the weights that are decoded, and how a GPU then wants them."""

from clinfer.codegen.multiply import quads_unit
from clinfer.ir.expr import Size
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.kernels.staging import HALVES
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.target import Target

MOST_SEPARATE_ROWS = 3  # on a CPU, reading the weights anew for each beats a tile that is mostly empty
_MOST_ROWS, _MOST_PORTABLE_TILES = 128, 4  # beyond these, a GPU takes `gemm`


def are_separate(rows: Size, target: Target) -> bool:
    return isinstance(rows, int) and rows <= (MOST_SEPARATE_ROWS if target.is_cpu else 1)


def has_tiles(target: Target) -> bool:
    return target.is_cpu or target.group_size >= 32


def beats_gemm(rows: Size, target: Target) -> bool:
    if target.is_cpu or are_separate(rows, target):
        return True
    most = _MOST_ROWS if quads_unit(target) else _MOST_PORTABLE_TILES * most_rows(1, target)
    return has_tiles(target) and estimate(rows) <= most


def most_rows(sums: int, target: Target) -> int:
    """As many as a GPU's registers hold the sums of."""
    if quads_unit(target):
        return 64 // sums
    return 8 if target.architecture.register_bytes >= 1024 else max(2, 4 // sums)


def tile_rows(rows: int, sums: int, parts: int, target: Target) -> list[int]:
    """The most, then twice that where a compiler may find room, and half."""
    least, most = (8 if quads_unit(target) else 2), most_rows(sums, target)
    most //= 2 if parts > 3 and target.architecture.is_cramped else 1  # each part's addresses take registers too
    heights = [most, 2 * most] if most < 8 else [most]
    heights = [max(least, min(power_of_two_from(rows), each)) for each in heights]
    return [*heights, max(least, heights[0] // 2)]


def interleaved(x: Value, run: int) -> Value:
    """The same rows, so that what a warp reads at once lies together: a chunk of four runs of each row."""
    rows, runs = x.shape[0], int(x.shape[1]) // run
    together = runs if runs % 4 else 4
    chunks = x.reshape([rows, runs // together, together, run // HALVES, HALVES])
    return chunks.permute([1, 3, 0, 2, 4]).copy().permute([2, 0, 3, 1, 4]).reshape(x.shape)
