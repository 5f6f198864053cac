"""Tracing as many nodes as can go into one plan, for inputs like the present ones."""

from collections.abc import Hashable, Mapping, Sequence
from typing import cast

from clinfer.frontends.onnx.model import Model
from clinfer.frontends.onnx.nodes import Rest
from clinfer.frontends.onnx.tracer import Tracer
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Narrow, computed_as, from_numpy
from clinfer.ir.expr import Size
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.value import Value, from_sizes, placeholder
from clinfer.nn import casts
from clinfer.running.data import Datum, KnownSizes, is_text, on_host
from clinfer.running.pattern import Pattern
from clinfer.runtime.workspace import Workspace


class Trace:
    def __init__(self, model: Model, rest: Rest, data: Mapping[str, Datum], workspace: Workspace) -> None:
        self.pattern, self.inputs = Pattern(), dict[str, Value]()
        starts = _Starts(model, data, workspace, self.pattern, self.inputs)
        tracer = Tracer(model, starts)
        self.rest = tracer.trace(rest)
        self.is_last = self.rest.node is None
        self.host_node = self.rest.node if self.rest.node and tracer.is_for_host(self.rest.node) else None

        left = {name: tracer.value(name) for name in tracer.produced if self.rest.needs(name)}
        self.constants = {name: value for name, value in left.items() if value.is_constant and not self.is_last}
        self.sizes = {name: v for name, v in left.items() if isinstance(v.op, p.Sizes) and v.dtype.kind == "i"}
        self.outputs = {
            name: v.dtype for name, v in left.items() if name not in self.constants and name not in self.sizes
        }
        self.graph = Graph(tuple(_as_stored(left[name]) for name in self.outputs)).rewrite(_widened)


class _Starts:
    """Makes values of the data that a trace starts from, as it comes to need them, and notes that in its pattern."""

    def __init__(
        self, model: Model, data: Mapping[str, Datum], workspace: Workspace, pattern: Pattern, inputs: dict[str, Value]
    ) -> None:
        self._model, self._data, self._workspace, self._pattern, self._inputs = model, data, workspace, pattern, inputs

    def has(self, name: str) -> bool:
        return name in self._data

    def is_text(self, name: str) -> bool:
        return is_text(self._data[name])

    def value(self, name: str) -> Value | None:
        given = self._data[name]
        if given is None or isinstance(given, list) or is_text(given):
            self._pattern.containers.add(name)
            return None
        if isinstance(given, Value):
            return self._pattern.constants.setdefault(name, given)
        # A dimension's name is only a hint that two sizes are one: the pattern checks it on every run.
        port = self._model.inputs.get(name)
        names = dict(enumerate(port.info.shape)) if port else {}
        shape = [
            size
            if isinstance(names.get(axis), int)
            else self._pattern.size(size, _identity(names.get(axis), name, axis))
            for axis, size in enumerate(given.shape)
        ]
        self._pattern.shapes[name], dtype = (given.dtype, shape), from_numpy(given.dtype)
        if isinstance(given, KnownSizes):
            return from_sizes(cast(list[Size], self.contents(name, "sizes")), given.shape, given.dtype)
        self._inputs[name] = placeholder(name, shape, casts.bits_type(dtype) if isinstance(dtype, Narrow) else dtype)
        return casts.from_bits(self._inputs[name], dtype) if isinstance(dtype, Narrow) else self._inputs[name]

    def contents(self, name: str, form: str) -> Sequence[Size | float]:
        for size in self._pattern.shapes[name][1]:
            int(size)  # pins it
        return self._pattern.contents(name, on_host(self._data[name], self._workspace), form)

    def derived(self, value: Value, form: str) -> Sequence[Size | float]:
        return self._pattern.derived(value, form)


def _identity(dimension: int | str | None, tensor: str, axis: int) -> Hashable:
    return (tensor, axis) if dimension in (None, "?") else dimension


def _as_stored(value: Value) -> Value:
    stored = casts.to_bits(value) if isinstance(value.dtype, Narrow) else value
    attribute([stored], value.origin)
    return stored


def _widened(value: Value, _: Value) -> Value:
    """The compiler knows nothing of narrow types: casts to them have been spelled out already."""
    if not isinstance(value.dtype, Narrow):
        return value
    return Value(value.op, value.inputs, value.shape, computed_as(value.dtype))
