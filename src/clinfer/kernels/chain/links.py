"""Kernels as the links of another: their sources side by side, and the arguments that it hands to each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from clinfer.codegen import capabilities, source
from clinfer.codegen.signature import Signature
from clinfer.ir.dtypes import INT32
from clinfer.ir.expr import Size
from clinfer.ir.value import Value
from clinfer.kernels.launch import COUNTERS, Launch
from clinfer.runtime.target import Code, Target

_MOST_LINKS = 24  # a CPU's chain keeps a counter for each within one COUNTER_GAP
_ARGUMENT_BYTES = 1024  # the least that OpenCL allows a kernel

_DECLARED = re.compile(r"^(?:HOOK|MULTIPLIER) [^(]*?(\w+)\(|^typedef \w+ (\w+)", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class _Call:
    function: str
    arguments: list[str]
    items: str


def fit(links: Sequence[Launch]) -> bool:
    """Their arguments come with the counters, the fault flags, and two sizes of its own."""
    operands = {value for link in links for value in link.writes + link.reads}
    sizes = {size for link in links for size in (*link.sizes, link.groups) if not isinstance(size, int)}
    return len(links) <= _MOST_LINKS and 16 * (len(operands) + 2) + 4 * (len(sizes) + 2) <= _ARGUMENT_BYTES


class Chain:
    def __init__(self, links: Sequence[Launch], target: Target, **sizes: Size) -> None:
        writes = dict.fromkeys(value for each in links for value in each.writes)
        self._links, self.signature = tuple(links), Signature(target, [])
        self.signature.writes = {f"y{number}": value for number, value in enumerate(writes)} | {"progress": COUNTERS}
        self.signature.use(capabilities.fence(target))
        self.signature.may_overlap = True  # a later link may be given the memory that an earlier one is done with
        self.signature.sizes = {"alone": 0, **sizes}
        self._names = {each.code.source: each.name for each in links}
        self._checks: list[Value] = []
        self._calls = list(map(self._call, links))

    def launch(self, template: str, *, groups: Size, group_size: int, **settings: object) -> Launch:
        signature = self.signature
        own = source.render(signature, f"kernels/chain/{template}", group_size, [], links=self._calls, **settings)
        texts = (_as_link(text, name, number) for number, (text, name) in enumerate(self._names.items()))
        options = max(own.options, *(each.code.options for each in self._links))  # those with the latest standard
        return Launch(
            name="chain",
            code=Code("\n".join([*texts, own.source]), options),
            writes=tuple(signature.writes.values()),
            reads=tuple(signature.reads.values()),
            checks=tuple(self._checks),
            sizes=tuple(signature.sizes.values()),
            index_type=INT32,
            groups=groups,
            group_size=group_size,
            schedule=", ".join(each.name for each in self._links),
            origins=(),
            operations=0,
            bytes_moved=0,
            links=self._links,
        )

    def _call(self, link: Launch) -> _Call:
        arguments = [f"{self.signature.buffer(value)}, 0" for value in link.writes + link.reads]
        if link.checks:
            self.signature.fault_flag(link.checks[0])
            arguments.append(f"faults, {len(self._checks)}")
            self._checks += link.checks
        arguments += map(self._passed, link.sizes)
        return _Call(f"link_{list(self._names).index(link.code.source)}", arguments, self._passed(link.groups))

    def _passed(self, size: Size) -> str:
        """Whole, so that `fit` can count the arguments."""
        if isinstance(size, int):
            return str(size)
        sizes = self.signature.sizes
        name = next((name for name, each in sizes.items() if each == size), f"size{len(sizes)}")
        sizes[name] = size
        return name


@lru_cache(256)
def _as_link(text: str, name: str, number: int) -> str:
    """A kernel's source as it is, between macros that stand in for a namespace, which C lacks."""
    declared = dict.fromkeys(function or type_name for function, type_name in _DECLARED.findall(text))
    names = {name: f"link_{number}"} | {each: f"{each}_{number}" for each in declared}
    opening = "".join(f"#define {old} {new}\n" for old, new in names.items())
    closing = "".join(f"#undef {each}\n" for each in dict.fromkeys(["IS_LINK", *names, *_MACRO.findall(text)]))
    return f"#define IS_LINK\n{opening}{text}{closing}"
