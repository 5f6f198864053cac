"""Runs nodes on values rather than on data, which builds the graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, cast

from clinfer.errors import CancelledError, DeviceError, Error, InputError, ModelError
from clinfer.frontends.onnx import text
from clinfer.frontends.onnx.contents import in_form, numbers_of
from clinfer.frontends.onnx.graphs import Type
from clinfer.frontends.onnx.inlining import NOTHING, Branch, Call, Cuts, Inlining, body_for, uncut
from clinfer.frontends.onnx.model import Model
from clinfer.frontends.onnx.nodes import ENTROPY, Body, Node, Rest
from clinfer.frontends.onnx.registry import Truncated
from clinfer.frontends.onnx.tensors import STRING
from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.dtypes import BOOL, INT32, INT64
from clinfer.ir.expr import Size
from clinfer.ir.graph import attribute, in_order
from clinfer.ir.sizes import LEAST_SYMBOL, concrete, show
from clinfer.ir.value import Value, constant, from_sizes
from clinfer.passes.fold import fold, fold_new, is_shape_arithmetic, with_known_zeros

_LARGEST_KEYED_BY_CONTENTS = 64  # equal small constants should be seen as equal


class Starts(Protocol):
    """The data that a trace starts from."""

    def has(self, name: str) -> bool: ...

    def value(self, name: str) -> Value | None:
        """None if it is no tensor of numbers."""

    def is_text(self, name: str) -> bool: ...

    def contents(self, name: str, form: str) -> Sequence[Size | float]: ...

    def derived(self, value: Value, form: str) -> Sequence[Size | float]:
        """The contents of arithmetic on sizes, which is worked out anew for each run's."""


class Tracer:
    def __init__(self, model: Model, starts: Starts) -> None:
        self._model, self._starts = model, starts
        self._as_sizes: dict[Value, Value] = {}
        self._values: dict[str, Value | None] = {"": None}
        self.produced: dict[str, None] = {}
        self.path: list[Inlining] = []  # for each node that it has passed

    def value(self, name: str) -> Value:
        value = self._value(name)
        assert value is not None
        return value

    def trace(self, rest: Rest) -> Rest:
        """Adds nodes to the graph until one is the host's or needs a computed tensor's contents. Returns those left."""
        while node := rest.node:
            with blaming(node, partial(self._describe_inputs, node)):
                inlining = None if self.is_for_host(node) else self._trace(node)
                if inlining is None:
                    break
                rest = rest.after_node(body_for(node, inlining, self._model.reader))
            self.path.append(inlining)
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

    def _trace(self, node: Node) -> Inlining | None:
        """What takes its place, as a branch or a function does; None if it has to wait."""
        arguments: list[Any] = list(map(self._value, node.inputs))
        if node.operator is None:
            return Call(tuple(map(_type_of, arguments)))
        if any(name and each is None for name, each in zip(node.inputs, arguments, strict=True)):
            raise ModelError("a tensor is needed, not a sequence or an empty optional")
        for place, form in node.operator.known_inputs.items():
            if place < len(arguments) and arguments[place] is not None:
                if (contents := self._contents(node.inputs[place], form)) is None:
                    return None
                arguments[place] = in_form(contents, form, arguments[place])
        while arguments and arguments[-1] is None:
            arguments.pop()
        wanted = max((place + 1 for place, name in enumerate(node.outputs) if name), default=0)
        offered: dict[str, Callable[[], Any]] = {
            "outputs": lambda: wanted,
            "entropy": lambda: self._value(ENTROPY),
            "input_type": lambda: self.value(node.inputs[0]).dtype,
            "as_sizes": lambda: partial(self._worked_out, form="sizes"),
        }
        extras = {name: give() for name, give in offered.items() if name in node.operator.signature.parameters}
        returned = node.operator.function(*arguments, **node.attributes, **extras)
        if isinstance(returned, Body):
            return Branch(next(name for name, each in node.attributes.items() if each is returned))
        results = [returned] if isinstance(returned, Value | Truncated) else list(returned)
        if len(results) < wanted:
            raise ModelError(f"only the first {len(results)} of its outputs are supported")
        return self._name_results(node, results)

    def _name_results(self, node: Node, results: Sequence[Value | Truncated]) -> Cuts:
        named, cuts = dict[str, Value](), list[tuple[str, int]]()
        for name, result in zip(node.outputs, results, strict=False):
            if name and isinstance(result, Truncated):
                cuts.append((name, result.axis))
                named |= dict(zip(uncut(name), (result.padded, result.count), strict=True))
            elif name and isinstance(result, Value):
                named[name] = result
        named = {name: fold_new(with_known_zeros(value)) for name, value in named.items()}
        attribute(named.values(), node.label)
        self._values |= named
        self.produced |= dict.fromkeys(named)
        return Cuts(tuple(cuts)) if cuts else NOTHING

    def _contents(self, name: str, form: str) -> Sequence[Size | float] | None:
        """None if the device must compute them first."""
        value = self.value(name)
        if isinstance(value.op, p.Input):
            return self._starts.contents(value.op.name, form)
        if name not in self.produced and not value.is_constant and not isinstance(value.op, p.Sizes):
            return self._starts.contents(name, form)  # it was decoded from a narrow type
        return self._worked_out(value, form)

    def _worked_out(self, value: Value, form: str) -> Sequence[Size | float] | None:
        steps = in_order([value], stop=lambda each: each.is_constant)
        if not all(is_shape_arithmetic(each) or _is_counter(each) for each in steps):
            return None
        for step in steps:
            self._as_sizes[step] = self._as_sizes.get(step) or self._in_sizes(step)
        value = self._as_sizes.get(value, value)
        if value.is_constant:
            return numbers_of(reference.evaluate([value])[0], form)
        return (
            value.op.sizes if isinstance(value.op, p.Sizes) and form != "ratios" else self._starts.derived(value, form)
        )

    def _in_sizes(self, step: Value) -> Value:
        """The algebra of sizes cannot follow floats, so the integers that come of them become symbols of their own."""
        if isinstance(step.op, p.Input):
            (raised,) = self._starts.contents(step.op.name, "counter")
            return from_sizes([cast(Size, raised) - LEAST_SYMBOL], concrete(step.shape), step.dtype)
        step = fold(step.with_inputs([self._as_sizes.get(each, each) for each in step.inputs]))
        if step.is_constant or isinstance(step.op, p.Sizes) or step.dtype not in (BOOL, INT32, INT64):
            return step
        return from_sizes(cast(list[Size], self._starts.derived(step, "sizes")), concrete(step.shape), step.dtype)

    def _describe_inputs(self, node: Node) -> str:
        fed = [(name, value) for name in node.inputs if (value := self._value(name)) and not value.is_constant]
        described = ", ".join(f"input {name!r} has shape {show(value.shape)}" for name, value in fed[:4])
        return f" ({described})" if fed else ""


@contextmanager
def blaming(node: Node, details: Callable[[], str]) -> Iterator[None]:
    """Names the node in any error."""
    try:
        yield
    except (CancelledError, DeviceError):
        raise
    except Error as failure:
        kind = InputError if isinstance(failure, InputError) else ModelError
        raise kind(f"{node.label}: {failure}{details()}") from None
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as failure:
        raise ModelError(f"{node.label}: its inputs or attributes are not valid ({failure})") from failure


def _is_counter(value: Value) -> bool:
    """A lone integer that a trace starts from, such as a loop's count or a sample rate, is as good as a size."""
    return isinstance(value.op, p.Input) and value.dtype in (BOOL, INT32, INT64) and all(n == 1 for n in value.shape)


def _type_of(value: Value | None) -> Type:
    return (value.dtype, tuple(n if isinstance(n, int) else None for n in value.shape)) if value else None
