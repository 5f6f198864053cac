"""Nodes, and bodies of them: the main graph, a branch, a loop's body or a function's."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from clinfer.errors import ModelError
from clinfer.frontends.onnx.registry import Operator

# A tensor that every run is given: two numbers, random for the session and counting its runs. No file can name it.
ENTROPY = "\ud800entropy"


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    label: str
    operator: Operator | None  # None: a function's body stands in for it
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    captured: tuple[str, ...] = ()  # what it reads besides, as its bodies do from the graph around them
    # Nodes that tracing has put after it. They are made once, since the nodes that are left identify a segment.
    inlined: dict[Hashable, tuple["Node", ...]] = field(default_factory=dict)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(filter(None, self.inputs + self.captured))


@dataclass(frozen=True, eq=False)
class Body:
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    declared: tuple[Any, ...] = ()  # each output's TypeProto

    @cached_property
    def captured(self) -> list[str]:
        return [name for name in needed_from_before(self.nodes, self.outputs) if name not in self.inputs]


def needed_from_before(nodes: Iterable[Node], outputs: Collection[str]) -> list[str]:
    """The tensors that some nodes, and the outputs after them, need but do not compute."""
    needed: dict[str, None] = {}
    computed: set[str] = set()
    for node in nodes:
        needed.update((name, None) for name in node.reads if name not in computed)
        computed.update(node.outputs)
    return list(needed | {name: None for name in outputs if name not in computed})


def nodes_for(names: Sequence[str], producers: Mapping[str, Node]) -> list[Node]:
    """The nodes that these tensors need, each after those that it needs."""
    done: dict[Node, None] = {}
    entered: set[Node] = set()
    stack = [(producers[name], False) for name in reversed(names) if name in producers]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            if node in entered:
                raise ModelError(f"{node.label} depends on its own result")
            entered.add(node)
            stack.append((node, True))
            stack += [(producers[name], False) for name in reversed(node.reads) if name in producers]
    return list(done)
