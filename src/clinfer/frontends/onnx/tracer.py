"""Runs nodes on values rather than on data, which builds the graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clinfer.errors import Error, InputError, ModelError
from clinfer.frontends.onnx.model import Model, Node
from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.dtypes import Array
from clinfer.ir.graph import attribute, in_order
from clinfer.ir.sizes import Scope, show
from clinfer.ir.value import Value, constant
from clinfer.passes.fold import as_sizes, fold_new

_LARGEST_KEYED_BY_CONTENTS = 64  # equal small constants should be seen as equal


class Tracer:
    def __init__(self, model: Model, scope: Scope, values: dict[str, Value], read: Callable[[str], Value]) -> None:
        """`read` gives the contents of one of the `values` that the trace starts from."""
        self._model, self._scope, self.values, self._read = model, scope, dict(values), read
        self._readable = {value: name for name, value in values.items()}

    def value(self, name: str) -> Value:
        if name not in self.values:
            weight = self._model.weights[name]
            self.values[name] = constant(weight, key=name if weight.size > _LARGEST_KEYED_BY_CONTENTS else None)
        return self.values[name]

    def trace(self, node: Node) -> bool:
        """Adds a node to the graph, unless it needs the contents of a tensor that has to be computed first."""
        try:
            arguments: list[Any] = [self.value(name) if name else None for name in node.inputs]
            for place, form in node.operator.known_inputs.items():
                if place < len(arguments) and arguments[place] is not None:
                    if (contents := self._contents(arguments[place])) is None:
                        return False
                    arguments[place] = _in_form(contents, form, arguments[place])
            self._call(node, arguments)
        except Error as failure:
            kind = InputError if isinstance(failure, InputError) else ModelError
            raise kind(f"{node.label}: {failure}{self._describe_inputs(node)}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as failure:
            raise ModelError(f"{node.label}: its inputs or attributes are not valid ({failure})") from failure
        return True

    def _call(self, node: Node, arguments: list[Any]) -> None:
        while arguments and arguments[-1] is None:
            arguments.pop()
        wanted = max((place + 1 for place, name in enumerate(node.outputs) if name), default=0)
        counts = {"outputs": wanted} if "outputs" in node.operator.signature.parameters else {}
        returned = node.operator.function(*arguments, **node.attributes, **counts)
        results = [returned] if isinstance(returned, Value) else list(returned)
        if len(results) < wanted:
            raise ModelError(f"only the first {len(results)} of its outputs are supported")
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                self.values[name] = fold_new(result)
        attribute((self.values[name] for name in node.outputs if name), node.label)

    def _contents(self, value: Value) -> Array | None:
        if isinstance(value.op, p.Input):
            value = self._read(self._readable[value])
        if isinstance(value.op, p.Constant | p.Sizes):
            return as_sizes(value)
        if any(isinstance(each.op, p.Input) for each in in_order([value])):
            return None
        if not value.is_constant:  # arithmetic on sizes that the algebra cannot follow
            for symbol in self._scope.symbols:
                self._scope.pin(symbol.expr)
        return reference.evaluate([value])[0].astype(object)

    def _describe_inputs(self, node: Node) -> str:
        fed = [(name, self.values[name]) for name in node.inputs if name and not self.value(name).is_constant]
        return (
            f" ({', '.join(f'input {name!r} has shape {show(value.shape)}' for name, value in fed[:4])})" if fed else ""
        )


def _in_form(contents: Array, form: str, value: Value) -> Any:
    if form == "sizes":
        return list(contents.ravel())
    numbers = [each if isinstance(each, float) else int(each) for each in contents.ravel()]
    return numbers if form == "ints" else np.array(numbers, value.dtype).reshape(contents.shape)
