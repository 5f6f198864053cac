"""The nodes that tracing puts in a node's place. The choices are plain data, so that a stored plan can repeat them."""

from dataclasses import dataclass
from typing import TypeAlias

from clinfer.frontends.onnx.graphs import Reader, Type, aliases
from clinfer.frontends.onnx.nodes import Body, Node
from clinfer.frontends.onnx.registry import Operator, Sizes
from clinfer.ir.value import Value
from clinfer.ir.views import narrow


@dataclass(frozen=True)
class Call:
    types: tuple[Type, ...]


@dataclass(frozen=True)
class Branch:
    attribute: str


@dataclass(frozen=True)
class Cuts:
    """Outputs that are cut along an axis, once their counts have been read back."""

    axes: tuple[tuple[str, int], ...]


Inlining: TypeAlias = Call | Branch | Cuts
NOTHING = Cuts(())


def body_for(node: Node, inlining: Inlining, reader: Reader) -> Body | None:
    if inlining == NOTHING:
        return None
    if inlining not in node.inlined:
        node.inlined[inlining] = _made(node, inlining, reader)
    return node.inlined[inlining]


def uncut(name: str) -> tuple[str, str]:
    """The names of an output's padded form and of its count."""
    return f"{name} (padded)", f"{name} (count)"


def _made(node: Node, inlining: Inlining, reader: Reader) -> Body:
    match inlining:
        case Call(types):
            return reader.expand(node, types)
        case Branch(attribute):
            body = node.attributes[attribute]
            return Body((*body.nodes, *aliases(node, dict(zip(node.outputs, body.outputs, strict=True)))))
        case Cuts(axes):
            cut = Operator(_cut, 1)
            return Body(tuple(Node("Slice", node.label, cut, uncut(name), (name,), {"axis": n}) for name, n in axes))


def _cut(padded: Value, count: Sizes, *, axis: int) -> Value:
    return narrow(padded, axis, 0, count[0])
