"""Nodes, and bodies of them: the main graph, a branch, a loop's body or a function's."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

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
    # What tracing has put after it. Each is made once, since what is left to run identifies a segment.
    inlined: dict[Hashable, "Body"] = field(default_factory=dict)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(filter(None, self.inputs + self.captured))


@dataclass(frozen=True, eq=False)
class Body:
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    declared: tuple[Any, ...] = ()  # each output's TypeProto

    @cached_property
    def captured(self) -> list[str]:
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        return [name for name in self.last_reads if name not in own]

    @cached_property
    def digest(self) -> str:
        """Of its wiring, which tells it from the model's other bodies."""
        wires = [(node.inputs, node.outputs) for node in self.nodes]
        return hashlib.sha256(ascii((self.inputs, wires, self.outputs)).encode()).hexdigest()

    @cached_property
    def last_reads(self) -> dict[str, int]:
        """The place of the last node to read each tensor. Outputs are read after all of them."""
        reads = [*(node.reads for node in self.nodes), self.outputs]
        return {name: place for place, names in enumerate(reads) for name in names}


class Rest(NamedTuple):
    """What is left to run: a body from a place on, and then what is left of the one that it was put into."""

    body: Body
    start: int = 0
    outer: "Rest | None" = None

    @property
    def node(self) -> Node | None:
        return self.body.nodes[self.start] if self.start < len(self.body.nodes) else None

    def after_node(self, inlined: Body | None = None) -> "Rest":
        rest = self._replace(start=self.start + 1)
        rest = rest.outer if rest.outer and not rest.node else rest
        return Rest(inlined, 0, rest) if inlined and inlined.nodes else rest

    def __repr__(self) -> str:
        """The same in every process, since it is the key of stored plans."""
        return f"{self.body.digest} from {self.start}, then {self.outer}"

    def needs(self, name: str) -> bool:
        return self.body.last_reads.get(name, -1) >= self.start or bool(self.outer and self.outer.needs(name))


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
