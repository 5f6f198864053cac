"""Neighbouring small launches as one, since a CPU's runtime takes longer to start each than to run it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from clinfer.codegen import source
from clinfer.codegen.signature import Signature
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import Size, total
from clinfer.ir.sizes import current
from clinfer.ir.value import Value
from clinfer.runtime.launch import Launch
from clinfer.runtime.target import Target

_SMALL_WORK = 2**19  # bytes and operations that one core gets through in about the time that it takes to wake others
_MOST_LINKS = 8
_ARGUMENT_BYTES = 1024  # the least that OpenCL allows a kernel

_FUNCTION = re.compile(r"^HOOK [^(]*?(\w+)\(", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class _Link:
    function: str
    arguments: list[str]
    items: str


def join(launches: Sequence[Launch], target: Target) -> list[Launch]:
    if not target.is_cpu:
        return list(launches)
    joined: list[Launch] = []
    for are_links, neighbours in groupby(launches, _is_link):
        if are_links:
            joined += (_emit(links, target) if len(links) > 1 else links[0] for links in _chains(list(neighbours)))
        else:
            joined += neighbours
    return joined


def _is_link(launch: Launch) -> bool:
    is_in_place = any(isinstance(value.op, p.Input) for value in launch.writes)  # which `restrict` may not allow
    is_plain = launch.name in ("pointwise", "rows") and launch.index_type == INT32 and not is_in_place
    return is_plain and current(_work(launch)) < _SMALL_WORK


def _work(launch: Launch) -> Size:
    return launch.bytes_moved + launch.operations


def _chains(launches: list[Launch]) -> Iterator[list[Launch]]:
    links: list[Launch] = []
    for launch in launches:
        if len(links) == _MOST_LINKS or (links and _argument_bytes([*links, launch]) > _ARGUMENT_BYTES):
            yield links
            links = []
        links.append(launch)
    yield links


def _argument_bytes(links: list[Launch]) -> int:
    """At most, with the fault flags, the turn and the number of turns."""
    operands = {value for link in links for value in link.writes + link.reads}
    return 16 * (len(operands) + 1) + 4 * (2 + sum(len(link.sizes) + 1 for link in links))


def _emit(launches: list[Launch], target: Target) -> Launch:
    is_large = 1 - 1 // (1 + total(_work(each) // _SMALL_WORK for each in launches))  # 0 or 1, at the sizes of a run
    turns = 1 + is_large * (len(launches) - 1)
    writes = tuple(dict.fromkeys(value for each in launches for value in each.writes))
    signature = Signature(target, [])
    signature.writes = {f"y{number}": value for number, value in enumerate(writes)}
    signature.sizes["turn"] = 0
    numbers = {text: number for number, text in enumerate(dict.fromkeys(each.source for each in launches))}

    links: list[_Link] = []
    checks: tuple[Value, ...] = ()
    for launch in launches:
        arguments = [f"{signature.buffer(value)}, 0" for value in launch.writes + launch.reads]
        if launch.checks:
            signature.fault_flag(launch.checks[0])
            arguments.append(f"faults, {len(checks)}")
            checks += launch.checks
        arguments += map(signature.index, launch.sizes)
        links.append(_Link(f"link_{numbers[launch.source]}", arguments, signature.index(launch.groups)))

    chain = source.render(signature, "kernels/chain/chain.cl", 1, [], TURNS=turns, links=links)
    return Launch(
        name="chain",
        source="\n".join([*(_as_function(text, number) for text, number in numbers.items()), chain]),
        writes=writes,
        reads=tuple(signature.reads.values()),
        checks=checks,
        sizes=tuple(signature.sizes.values()),
        index_type=INT32,
        groups=1 + is_large * total(each.groups for each in launches),
        group_size=1,
        schedule=", ".join(each.name for each in launches),
        origins=tuple(dict.fromkeys(origin for each in launches for origin in each.origins)),
        operations=total(each.operations for each in launches) // turns,
        bytes_moved=total(each.bytes_moved for each in launches) // turns,
        repeats=None if turns == 1 else turns,
    )


def _as_function(text: str, number: int) -> str:
    """A kernel's source, with names that clash with no other's, as a function that does one work-item's work."""
    text = re.sub(r"KERNEL \w+\(KERNEL_ARGUMENTS\)", "HOOK void link(KERNEL_ARGUMENTS, index own)", text)
    text = re.sub(rf"\b({'|'.join(_FUNCTION.findall(text))})\(", rf"\1_{number}(", text)
    forgetting = "".join(f"#undef {macro}\n" for macro in dict.fromkeys(_MACRO.findall(text)))
    return text.replace("get_global_id(0)", "own") + forgetting
