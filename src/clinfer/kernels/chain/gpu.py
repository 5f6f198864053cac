"""A GPU's chains. A host can take longer to launch one row's projections than the GPU takes to run them."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from clinfer.codegen import capabilities
from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import ceil_div
from clinfer.ir.sizes import current
from clinfer.kernels.chain import links
from clinfer.kernels.chain.cuts import chains_of
from clinfer.kernels.launch import COUNTER_GAP, Launch
from clinfer.runtime.target import Target

_SHORT_BYTES = 2**17  # that a compute unit reads in about the time of a launch
_MOST_WAVES = 8  # of work-groups on each unit, since each pays for a ticket and two fences
_WORD, _MOST_ARRAYS = 32, 8  # bytes to which LOCAL aligns each of a link's arrays


class _Share(NamedTuple):
    """How a link fills a chain's work-groups."""

    abreast: int  # of its own in each
    groups: int
    words: int  # of local memory, for each of its own


def join(launches: Sequence[Launch], target: Target) -> list[Launch]:
    joined: list[Launch] = []
    for are_links, neighbours in groupby(launches, lambda each: _is_link(each, target)):
        for chain in chains_of(list(neighbours)) if are_links else ([each] for each in neighbours):
            pays = len(chain) > 1 and any(each.name == "project" for each in chain)
            joined += [_emit(chain, target)] if pays else chain
    return joined


def _is_link(launch: Launch, target: Target) -> bool:
    if launch.local_bytes is None or launch.index_type != INT32 or not isinstance(launch.groups, int):
        return False
    share, units = _share(launch, target), target.limits.compute_units
    if share.abreast > 1 and launch.name == "topk":  # its work-groups meet different numbers of barriers
        return False
    is_short = current(launch.bytes_moved) <= _SHORT_BYTES * units and share.groups <= _MOST_WAVES * units
    return is_short and _WORD * (share.abreast * share.words + 1) <= target.limits.local_memory


def _share(launch: Launch, target: Target) -> _Share:
    abreast = target.group_size // launch.group_size
    words = ceil_div(launch.local_bytes or 0, _WORD) + _MOST_ARRAYS
    return _Share(abreast, ceil_div(int(launch.groups), abreast), words)


def _emit(launches: list[Launch], target: Target) -> Launch:
    shares = [_share(each, target) for each in launches]
    starts = [0, *accumulate(each.groups for each in shares)]
    chain = links.Chain(launches, target)
    chain.signature.use(capabilities.first(capabilities.REGISTER_LIMITS, target))  # or one link slows them all
    return chain.launch(
        "gpu.cl", groups=starts[-1], group_size=target.group_size, shares=shares, starts=starts,
        COUNTER_GAP=COUNTER_GAP, WORDS=max(each.abreast * each.words for each in shares),
    )  # fmt: skip
