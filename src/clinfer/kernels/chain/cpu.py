"""A CPU's chains. Its runtime can take longer to wake its threads than to run a kernel."""

from collections.abc import Sequence
from itertools import groupby

from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import Size, total
from clinfer.kernels.chain import links
from clinfer.kernels.chain.cuts import chains_of, merged
from clinfer.kernels.launch import COUNTER_GAP, Launch
from clinfer.runtime.target import Target

_FAMILIES = (
    "pointwise", "rows", "gemm", "attention", "depthwise", "winograd", "project", "linear_attention", "scatter",
)  # fmt: skip
_BY_CORE = ("chain", "recurrent", "topk")  # these count their work-items by the cores
_SMALL_WORK = 2**19  # bytes and operations that one core gets through in about the time that it takes to wake others
_MANY_CORES = 8  # which take so long to wake that fewer launches are worth more programs
_MOST_SHARES = 16  # a core that runs out of work looks through them all


def join(launches: Sequence[Launch], target: Target) -> list[Launch]:
    joined: list[Launch] = []
    for are_links, neighbours in groupby(launches, _is_link):
        if are_links:
            chains = chains_of(list(neighbours))
            chains = merged(chains) if target.limits.compute_units >= _MANY_CORES else chains
            joined += (_emit(each, target) if len(each) > 1 else each[0] for each in chains)
        else:
            joined += neighbours
    return [_confined(each, target) for each in joined] if target.is_confined else joined


def _confined(launch: Launch, target: Target) -> Launch:
    """A runtime spreads work-items over all its threads, but a chain has only one for each core that it may use."""
    is_spread = launch.name not in _BY_CORE and launch.repeats is None and launch.index_type == INT32
    return _emit([launch], target) if is_spread and launch.groups != 1 else launch


def _is_link(launch: Launch) -> bool:
    return launch.name in _FAMILIES and launch.index_type == INT32


def _work(launch: Launch) -> Size:
    return launch.bytes_moved + launch.operations


def _patience(launches: list[Launch]) -> Size:
    """How many thousand turns of a loop outlast any item, if a turn takes as long as two bytes or operations."""
    return 128 + total(_work(each) // (2048 * each.groups + 1) for each in launches)


def _emit(launches: list[Launch], target: Target) -> Launch:
    is_large = 1 - 1 // (1 + total(map(_work, launches)) // _SMALL_WORK)  # 0 or 1, at the sizes of a run
    return links.Chain(launches, target, patience=_patience(launches)).launch(
        "cpu.cl", groups=1 + is_large * (target.limits.compute_units - 1), group_size=1,
        COUNTER_GAP=COUNTER_GAP, MOST_SHARES=_MOST_SHARES,
    )  # fmt: skip
