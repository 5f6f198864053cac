"""Neighbouring launches as one, since a CPU's runtime can take longer to wake its threads than to run a kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from clinfer.codegen import capabilities, source
from clinfer.codegen.signature import Signature
from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import Size, total
from clinfer.ir.value import Value
from clinfer.kernels.chain.cuts import chains_of
from clinfer.kernels.launch import COUNTERS, Launch
from clinfer.runtime.target import Target

_FAMILIES = ("pointwise", "rows", "gemm", "attention", "depthwise", "winograd", "project", "linear_attention")
_BY_CORE = ("chain", "recurrent", "topk")  # these count their work-items by the cores
_SMALL_WORK = 2**19  # bytes and operations that one core gets through in about the time that it takes to wake others
_MOST_LINKS = 24
_COUNTER_GAP = 32  # whole cache lines, with room for a counter of each link
_MOST_SHARES = 16  # a core that runs out of work looks through them all
_ARGUMENT_BYTES = 1024  # the least that OpenCL allows a kernel

_DECLARED = re.compile(r"^(?:HOOK|MULTIPLIER) [^(]*?(\w+)\(|^typedef \w+ (\w+)", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class _Link:
    function: str
    arguments: list[str]
    items: str


def join(launches: Sequence[Launch], target: Target) -> list[Launch]:
    if not (target.is_cpu and capabilities.fence(target)):
        return list(launches)
    joined: list[Launch] = []
    for are_links, neighbours in groupby(launches, _is_link):
        if are_links:
            joined += (_emit(x, target) if len(x) > 1 else x[0] for x in chains_of(list(neighbours), _fits))
        else:
            joined += neighbours
    return [_confined(each, target) for each in joined] if target.is_confined else joined


def _confined(launch: Launch, target: Target) -> Launch:
    """A runtime spreads work-items over all its threads, but a chain has only one for each core that it may use."""
    is_spread = launch.name not in _BY_CORE and launch.repeats is None and launch.index_type == INT32
    return _emit([launch], target) if is_spread and launch.groups != 1 else launch


def _is_link(launch: Launch) -> bool:
    return launch.name in _FAMILIES and launch.index_type == INT32


def _fits(links: list[Launch]) -> bool:
    """With the counters, the fault flags, and the chain's own two sizes."""
    operands = {value for link in links for value in link.writes + link.reads}
    sizes = {size for link in links for size in (*link.sizes, link.groups) if not isinstance(size, int)}
    return len(links) <= _MOST_LINKS and 16 * (len(operands) + 2) + 4 * (len(sizes) + 2) <= _ARGUMENT_BYTES


def _work(launch: Launch) -> Size:
    return launch.bytes_moved + launch.operations


def _patience(launches: list[Launch]) -> Size:
    """How many thousand turns of a loop outlast any item, if a turn takes as long as two bytes or operations."""
    return 128 + total(_work(each) // (2048 * each.groups + 1) for each in launches)


def _emit(launches: list[Launch], target: Target) -> Launch:
    writes = dict.fromkeys(value for each in launches for value in each.writes)
    signature = Signature(target, [])
    signature.writes = {f"y{number}": value for number, value in enumerate(writes)} | {"progress": COUNTERS}
    signature.use(capabilities.fence(target))
    signature.may_overlap = True  # a later link may be given the memory that an earlier one is done with
    signature.sizes = {"alone": 0, "patience": _patience(launches)}
    kinds = {each.code.source: each.name for each in launches}
    numbers = {text: number for number, text in enumerate(kinds)}

    def passed(size: Size) -> str:
        """Whole, so that `_fits` can count the arguments."""
        if isinstance(size, int):
            return str(size)
        name = next((name for name, each in signature.sizes.items() if each == size), f"size{len(signature.sizes)}")
        signature.sizes[name] = size
        return name

    links: list[_Link] = []
    checks: tuple[Value, ...] = ()
    for launch in launches:
        arguments = [f"{signature.buffer(value)}, 0" for value in launch.writes + launch.reads]
        if launch.checks:
            signature.fault_flag(launch.checks[0])
            arguments.append(f"faults, {len(checks)}")
            checks += launch.checks
        arguments += map(passed, launch.sizes)
        links.append(_Link(f"link_{numbers[launch.code.source]}", arguments, passed(launch.groups)))

    chain = source.render(
        signature, "kernels/chain/chain.cl", 1, [], COUNTER_GAP=_COUNTER_GAP, MOST_SHARES=_MOST_SHARES, links=links
    )
    is_large = 1 - 1 // (1 + total(map(_work, launches)) // _SMALL_WORK)  # 0 or 1, at the sizes of a run
    return Launch(
        name="chain",
        code=chain._replace(source="\n".join([*(_as_link(x, kinds[x], n) for x, n in numbers.items()), chain.source])),
        writes=tuple(signature.writes.values()),
        reads=tuple(signature.reads.values()),
        checks=checks,
        sizes=tuple(signature.sizes.values()),
        index_type=INT32,
        groups=1 + is_large * (target.limits.compute_units - 1),
        group_size=1,
        schedule=", ".join(each.name for each in launches),
        origins=(),
        operations=0,
        bytes_moved=0,
        links=tuple(launches),
    )


@lru_cache(256)
def _as_link(text: str, name: str, number: int) -> str:
    """A kernel's source as it is, between macros that stand in for a namespace, which C lacks."""
    declared = dict.fromkeys(function or type_name for function, type_name in _DECLARED.findall(text))
    names = {name: f"link_{number}"} | {each: f"{each}_{number}" for each in declared}
    opening = "".join(f"#define {old} {new}\n" for old, new in names.items())
    closing = "".join(f"#undef {each}\n" for each in dict.fromkeys(["IS_LINK", *names, *_MACRO.findall(text)]))
    return f"#define IS_LINK\n{opening}{text}{closing}"
