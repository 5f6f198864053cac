"""Runs nodes on values rather than on data, which builds the graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np

from clinfer.errors import DeviceError, Error, InputError, ModelError
from clinfer.frontends.onnx import text
from clinfer.frontends.onnx.graphs import aliases
from clinfer.frontends.onnx.model import Model
from clinfer.frontends.onnx.nodes import ENTROPY, Body, Node, Rest
from clinfer.frontends.onnx.registry import Operator, Sizes, Truncated
from clinfer.frontends.onnx.tensors import STRING
from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.dtypes import Array, computed_as
from clinfer.ir.graph import attribute, in_order
from clinfer.ir.sizes import Scope, show
from clinfer.ir.value import Value, constant
from clinfer.ir.views import narrow
from clinfer.passes.fold import as_sizes, fold_new

_LARGEST_KEYED_BY_CONTENTS = 64  # equal small constants should be seen as equal


class Starts(Protocol):
    """The data that a trace starts from."""

    def has(self, name: str) -> bool: ...

    def value(self, name: str) -> Value | None:
        """None if it is no tensor of numbers."""

    def is_text(self, name: str) -> bool: ...

    def contents(self, name: str) -> Value: ...


class Tracer:
    def __init__(self, model: Model, scope: Scope, starts: Starts) -> None:
        self._model, self._scope, self._starts = model, scope, starts
        self._values: dict[str, Value | None] = {"": None}
        self.produced: dict[str, None] = {}

    def value(self, name: str) -> Value:
        value = self._value(name)
        assert value is not None
        return value

    def trace(self, rest: Rest) -> Rest:
        """Adds nodes to the graph until one is the host's or needs a computed tensor's contents. Returns those left."""
        while node := rest.node:
            with blaming(node, partial(self._describe_inputs, node)):
                following = None if self.is_for_host(node) else self._trace(node)
            if following is None:
                break
            rest = rest.after_node(following)
        return rest

    def is_for_host(self, node: Node) -> bool:
        if node.kind == "Identity" and node.inputs:
            return self._value(node.inputs[0]) is None
        if node.operator is None:
            return False
        return node.operator.needs_host or text.makes_text(node) or any(map(self._is_text, node.inputs))

    def _is_text(self, name: str) -> bool:
        if self._value(name) is not None or not name:
            return False
        return not self._starts.has(name) or self._starts.is_text(name)

    def _value(self, name: str) -> Value | None:
        if name not in self._values:
            if self._starts.has(name):
                self._values[name] = self._starts.value(name)
            elif (weight := self._model.weights[name]).dtype == STRING:
                self._values[name] = None
            else:
                self._values[name] = constant(weight, key=name if weight.size > _LARGEST_KEYED_BY_CONTENTS else None)
        return self._values[name]

    def _trace(self, node: Node) -> Body | None:
        """The nodes that take its place, as a branch's or a function's do; None if it has to wait."""
        arguments: list[Any] = list(map(self._value, node.inputs))
        if node.operator is None:
            return self._model.reader.expand(node, arguments)
        if any(name and each is None for name, each in zip(node.inputs, arguments, strict=True)):
            raise ModelError("a tensor is needed, not a sequence or an empty optional")
        for place, form in node.operator.known_inputs.items():
            if place < len(arguments) and arguments[place] is not None:
                if (contents := self._contents(node.inputs[place])) is None:
                    return None
                arguments[place] = _in_form(contents, form, arguments[place])
        while arguments and arguments[-1] is None:
            arguments.pop()
        wanted = max((place + 1 for place, name in enumerate(node.outputs) if name), default=0)
        extras: dict[str, Any] = {"outputs": wanted} if "outputs" in node.operator.signature.parameters else {}
        extras |= {"entropy": self._value(ENTROPY)} if "entropy" in node.operator.signature.parameters else {}
        extras |= (
            {"input_type": self.value(node.inputs[0]).dtype}
            if "input_type" in node.operator.signature.parameters
            else {}
        )
        returned = node.operator.function(*arguments, **node.attributes, **extras)
        if isinstance(returned, Body):
            return _branch(node, returned)
        results = [returned] if isinstance(returned, Value | Truncated) else list(returned)
        if len(results) < wanted:
            raise ModelError(f"only the first {len(results)} of its outputs are supported")
        return self._name_results(node, results)

    def _name_results(self, node: Node, results: Sequence[Value | Truncated]) -> Body:
        named, cuts = dict[str, Value](), list[Node]()
        for name, result in zip(node.outputs, results, strict=False):
            if name and isinstance(result, Truncated):
                cuts.append(_truncation(node, name, result.axis))
                named |= dict(zip(cuts[-1].inputs, (result.padded, result.count), strict=True))
            elif name and isinstance(result, Value):
                named[name] = result
        named = {name: fold_new(value) for name, value in named.items()}
        attribute(named.values(), node.label)
        self._values |= named
        self.produced |= dict.fromkeys(named)
        key = tuple((cut.outputs, cut.attributes["axis"]) for cut in cuts)
        return node.inlined.setdefault(key, Body(tuple(cuts))) if cuts else Body(())

    def _contents(self, name: str) -> Array | None:
        value = self.value(name)
        if isinstance(value.op, p.Input):
            value = self._starts.contents(value.op.name)
        elif name not in self.produced and not value.is_constant and not isinstance(value.op, p.Sizes):
            value = self._starts.contents(name)  # it was decoded from a narrow type
        if isinstance(value.op, p.Constant | p.Sizes):
            return as_sizes(value)
        if any(isinstance(each.op, p.Input) for each in in_order([value], stop=lambda each: each.is_constant)):
            return None
        if not value.is_constant:  # arithmetic on sizes that the algebra cannot follow
            for symbol in self._scope.symbols:
                self._scope.pin(symbol.expr)
        return reference.evaluate([value])[0].astype(object)

    def _describe_inputs(self, node: Node) -> str:
        fed = [(name, value) for name in node.inputs if (value := self._value(name)) and not value.is_constant]
        described = ", ".join(f"input {name!r} has shape {show(value.shape)}" for name, value in fed[:4])
        return f" ({described})" if fed else ""


@contextmanager
def blaming(node: Node, details: Callable[[], str]) -> Iterator[None]:
    """Names the node in any error."""
    try:
        yield
    except DeviceError:
        raise
    except Error as failure:
        kind = InputError if isinstance(failure, InputError) else ModelError
        raise kind(f"{node.label}: {failure}{details()}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as failure:
        raise ModelError(f"{node.label}: its inputs or attributes are not valid ({failure})") from failure


def _branch(node: Node, body: Body) -> Body:
    if body not in node.inlined:
        node.inlined[body] = Body((*body.nodes, *aliases(node, dict(zip(node.outputs, body.outputs, strict=True)))))
    return node.inlined[body]


def _cut(padded: Value, count: Sizes, *, axis: int) -> Value:
    return narrow(padded, axis, 0, count[0])


def _truncation(node: Node, name: str, axis: int) -> Node:
    return Node(
        "Slice", node.label, Operator(_cut, 1), (f"{name} (padded)", f"{name} (count)"), (name,), {"axis": axis}
    )


def _in_form(contents: Array, form: str, value: Value) -> Any:
    if form == "sizes":
        return list(contents.ravel())
    numbers = [each if isinstance(each, float) else int(each) for each in contents.ravel()]
    return numbers if form == "ints" else np.array(numbers, computed_as(value.dtype)).reshape(contents.shape)
