"""When the rows of a projection share the weights that are decoded, and how a GPU then wants them."""

from clinfer.codegen.multiply import multiplies_halves
from clinfer.ir.expr import Size
from clinfer.ir.sizes import estimate
from clinfer.ir.value import Value
from clinfer.kernels.staging import HALVES
from clinfer.kernels.vectors import power_of_two_from
from clinfer.runtime.target import Target

MOST_SEPARATE_ROWS = 3  # on a CPU, reading the weights anew for each beats a tile that is mostly empty
_MOST_ROWS, _MOST_PORTABLE_ROWS = 128, 32  # beyond these, a GPU takes `gemm`


def are_separate(rows: Size, target: Target) -> bool:
    return isinstance(rows, int) and rows <= (MOST_SEPARATE_ROWS if target.is_cpu else 1)


def has_tiles(target: Target) -> bool:
    return target.is_cpu or target.group_size >= 32


def beats_gemm(rows: Size, target: Target) -> bool:
    if target.is_cpu or are_separate(rows, target):
        return True
    return has_tiles(target) and estimate(rows) <= (_MOST_ROWS if multiplies_halves(target) else _MOST_PORTABLE_ROWS)


def tile_rows(rows: int, sums: int, target: Target) -> list[int]:
    """As many as a GPU's registers hold the sums of, and then half."""
    least, most = (8, 64 // sums) if multiplies_halves(target) else (2, 8)
    return [max(least, min(power_of_two_from(rows), most) // each) for each in (1, 2)]


def interleaved(x: Value, run: int) -> Value:
    """The same rows, so that what a warp reads at once lies together: a chunk of four runs of each row."""
    rows, runs = x.shape[0], int(x.shape[1]) // run
    together = runs if runs % 4 else 4
    chunks = x.reshape([rows, runs // together, together, run // HALVES, HALVES])
    return chunks.permute([1, 3, 0, 2, 4]).copy().permute([2, 0, 3, 1, 4]).reshape(x.shape)
