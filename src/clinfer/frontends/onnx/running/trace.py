"""Tracing as many nodes as can go into one plan, for inputs like the present ones."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from clinfer.frontends.onnx.contents import numbers_of
from clinfer.frontends.onnx.inlining import Inlining
from clinfer.frontends.onnx.model import Model
from clinfer.frontends.onnx.nodes import Rest
from clinfer.frontends.onnx.running.data import Datum, Folded, KnownSizes, is_text, on_host
from clinfer.frontends.onnx.running.pattern import Contents, Derivation, Pattern
from clinfer.frontends.onnx.tracer import Tracer
from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.dtypes import Array, DType, Narrow, computed_as, from_numpy
from clinfer.ir.expr import Expr, Size
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.sizes import LEAST_SYMBOL, Scope
from clinfer.ir.value import Value, from_sizes, placeholder
from clinfer.nn import casts
from clinfer.runtime.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Segment:
    """What a run needs to know of a trace, besides its plan. It is plain data, and is stored with that."""

    pattern: Pattern
    inputs: tuple[str, ...]
    outputs: dict[str, DType]
    constants: dict[str, Folded]
    sizes: dict[str, Value]
    path: tuple[Inlining, ...]
    ends_for_host: bool


class Trace:
    def __init__(
        self, model: Model, rest: Rest, data: Mapping[str, Datum], states: Collection[str], workspace: Workspace
    ) -> None:
        """The plan may change the `states` in place, unless what is left to run still needs them."""
        starts = _Starts(model, data, states, workspace)
        tracer = Tracer(model, starts)
        rest = tracer.trace(rest)
        self.scope, self.inputs, self.is_last = starts.scope, list(starts.inputs.values()), rest.node is None

        left = {name: tracer.value(name) for name in tracer.produced if rest.needs(name)}
        constants = {name: Folded.of(v) for name, v in left.items() if v.is_constant and not self.is_last}
        sizes = {name: v for name, v in left.items() if isinstance(v.op, p.Sizes) and v.dtype.kind == "i"}
        outputs = {name: v.dtype for name, v in left.items() if name not in constants and name not in sizes}
        ends_for_host = bool(rest.node and tracer.is_for_host(rest.node))
        self.segment = Segment(
            starts.pattern, tuple(starts.inputs), outputs, constants, sizes, tuple(tracer.path), ends_for_host
        )

        def for_compiler(value: Value, _: Value) -> Value:
            if isinstance(value.op, p.Input) and value.op.is_state and rest.needs(value.op.name):
                return placeholder(value.op.name, value.shape, value.dtype)
            return _widened(value)

        self.graph = Graph(tuple(_as_stored(left[name]) for name in outputs)).rewrite(for_compiler)


class _Starts:
    """Makes values of the data that a trace starts from, as it comes to need them, and notes that in its pattern."""

    def __init__(self, model: Model, data: Mapping[str, Datum], states: Collection[str], workspace: Workspace) -> None:
        self._model, self._data, self._states, self._workspace = model, data, states, workspace
        self.scope, self.pattern, self.inputs = Scope(), Pattern(), dict[str, Value]()
        self._symbols: dict[Hashable, Expr] = {}
        self._guards_noted = 0

    def has(self, name: str) -> bool:
        return name in self._data

    def is_text(self, name: str) -> bool:
        return is_text(self._data[name])

    def value(self, name: str) -> Value | None:
        given = self._data[name]
        if given is None or isinstance(given, list | dict) or is_text(given):
            self.pattern.containers.add(name)
            return None
        if isinstance(given, Folded):
            self.pattern.constants[name] = given.digest
            return given.value
        # A dimension's name is only a hint that two sizes are one: the pattern checks it on every run.
        port = self._model.inputs.get(name)
        names = dict(enumerate(port.info.shape)) if port else {}
        shape = [
            size if isinstance(names.get(axis), int) else self._size(size, _identity(names.get(axis), name, axis))
            for axis, size in enumerate(given.shape)
        ]
        self.pattern.shapes[name], dtype = (given.dtype, shape), from_numpy(given.dtype)
        if isinstance(given, KnownSizes):
            return from_sizes(cast(list[Size], self.contents(name, "sizes")), given.shape, given.dtype)
        stored = casts.bits_type(dtype) if isinstance(dtype, Narrow) else dtype
        value = self.inputs[name] = placeholder(name, shape, stored, is_state=name in self._states)
        return casts.from_bits(value, dtype) if isinstance(dtype, Narrow) else value

    def contents(self, name: str, form: str) -> Sequence[Size | float]:
        for size in self.pattern.shapes[name][1]:
            int(size)  # pins it
        found = self.pattern.contents[name, form] = self._as_symbols(
            name, on_host(self._data[name], self._workspace), form
        )
        return found.numbers

    def derived(self, value: Value, form: str) -> Sequence[Size | float]:
        earlier, guards = len(self.scope.symbols), tuple(self.scope.guards)[self._guards_noted :]
        self._guards_noted += len(guards)
        contents = self._as_symbols(value, reference.evaluate([value])[0], form)
        self.pattern.derivations.append(Derivation(value, contents, earlier, guards))
        return contents.numbers

    def _size(self, number: int, identity: Hashable) -> Size:
        if number < LEAST_SYMBOL:
            return number
        if (identity, number) not in self._symbols:
            size = self._symbols[identity, number] = self.scope.symbol(number)
            self.pattern.symbols[size] = self.scope.symbols[-1]
        return self._symbols[identity, number]

    def _as_symbols(self, source: Hashable, array: Array, form: str) -> Contents:
        numbers = numbers_of(array, form)
        signs = [-1 if number < 0 else 1 for number in numbers]
        magnitudes = [
            self._size(sign * number, (source, place)) if isinstance(number, int) else sign * number
            for place, (sign, number) in enumerate(zip(signs, numbers, strict=True))
        ]
        return Contents(form, magnitudes, signs)


def _identity(dimension: int | str | None, tensor: str, axis: int) -> Hashable:
    return (tensor, axis) if dimension in (None, "?") else dimension


def _as_stored(value: Value) -> Value:
    stored = casts.to_bits(value) if isinstance(value.dtype, Narrow) else value
    attribute([stored], value.origin)
    return stored


def _widened(value: Value) -> Value:
    """The compiler knows nothing of narrow types: casts to them have been spelled out already."""
    if not isinstance(value.dtype, Narrow):
        return value
    return Value(value.op, value.inputs, value.shape, computed_as(value.dtype))
