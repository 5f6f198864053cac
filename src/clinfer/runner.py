"""Runs a model: finds or traces a plan that fits the inputs, and replays it.

A model runs as one segment, unless a node needs the contents of a computed tensor (a shape, say). The segment then
ends before that node, and the next one starts by reading the tensor back.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from clinfer import compiler
from clinfer.frontends.onnx.model import Model, Node, needed_from_before
from clinfer.frontends.onnx.tracer import Tracer
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Array, DType
from clinfer.ir.expr import Expr, Size
from clinfer.ir.graph import Graph
from clinfer.ir.sizes import LEAST_SYMBOL, Scope, concrete
from clinfer.ir.value import Value, constant, from_sizes, placeholder
from clinfer.passes.strassen import Rates
from clinfer.runtime.plan import Timing
from clinfer.runtime.workspace import Tensor, Workspace

_MOST_VARIANTS = 32  # for each segment; the one used longest ago makes room


@dataclass(frozen=True)
class _Sizes:
    """Sizes that one segment hands to the next, where they become symbols again."""

    array: Array


_Data: TypeAlias = Array | Tensor | _Sizes | Value  # a Value is a constant


@dataclass
class _Pattern:
    """What a trace assumed of its inputs: for each size or element, a number or which symbol it is."""

    scope: Scope = field(default_factory=Scope)
    constants: dict[str, Value] = field(default_factory=dict)
    shapes: dict[str, tuple[DType, list[Size]]] = field(default_factory=dict)
    contents: dict[str, list[Size] | bytes] = field(default_factory=dict)
    symbols: dict[Hashable, Expr] = field(default_factory=dict)

    def size(self, number: int, identity: Hashable) -> Size:
        if number < LEAST_SYMBOL:
            return number
        if (identity, number) not in self.symbols:
            self.symbols[identity, number] = self.scope.symbol(number)
        return self.symbols[identity, number]

    def match(self, data: dict[str, _Data], workspace: Workspace) -> tuple[int, ...] | None:
        """The symbols' values for these inputs, if they have this form."""
        if any(data[name] is not value for name, value in self.constants.items()):
            return None
        pairs: list[tuple[Size, int]] = []
        for name, (dtype, shape) in self.shapes.items():
            given = _unwrapped(data[name])
            if isinstance(given, Value) or given.dtype != dtype or len(given.shape) != len(shape):
                return None
            pairs += zip(shape, given.shape, strict=True)
        for name, contents in self.contents.items():
            array = _on_host(data, name, workspace)
            if array.tobytes() != contents if isinstance(contents, bytes) else array.size != len(contents):
                return None
            pairs += [] if isinstance(contents, bytes) else zip(contents, array.ravel().tolist(), strict=True)
        found: dict[Size, int] = {}
        if any(found.setdefault(size, size if isinstance(size, int) else number) != number for size, number in pairs):
            return None
        return tuple(found[symbol] for symbol in self.symbols.values())


class _Trace:
    """As many nodes of a segment as can be traced in one go, for inputs like the present ones."""

    def __init__(self, runner: "Runner", nodes: Sequence[Node], data: dict[str, _Data]) -> None:
        self._runner, self._data, self.pattern = runner, data, _Pattern()
        given = [name for name in needed_from_before(nodes, runner.outputs) if name in data]
        starts = {name: self._start(name) for name in given}
        tracer = Tracer(runner.model, self.pattern.scope, starts, self._read)
        traced = next((place for place, node in enumerate(nodes) if not tracer.trace(node)), len(nodes))
        self.rest = nodes[traced:]
        self.inputs = {name: value for name, value in starts.items() if isinstance(value.op, p.Input)}

        if self.rest:
            produced = {name for node in nodes[:traced] for name in node.outputs}
            left = {
                name: tracer.value(name) for name in needed_from_before(self.rest, runner.outputs) if name in produced
            }
            self.constants = {name: value for name, value in left.items() if value.is_constant}
            self.sizes = {name: value for name, value in left.items() if _is_whole_sizes(value)}
        else:
            left, self.constants, self.sizes = {name: tracer.value(name) for name in runner.outputs}, {}, {}
        self.outputs = [name for name in left if name not in self.constants and name not in self.sizes]
        self.graph = Graph(tuple(left[name] for name in self.outputs))
        del self._data, self._runner  # no cycle, so that dropping a runner frees its device memory at once

    def _start(self, name: str) -> Value:
        given = self._data[name]
        if isinstance(given, Value):
            return self.pattern.constants.setdefault(name, given)
        # A dimension's name is only a hint that two sizes are one: the pattern checks it on every run.
        port, array = self._runner.model.inputs.get(name), _unwrapped(given)
        names = dict(enumerate(port.info.shape)) if port else {}
        shape = [
            size
            if isinstance(names.get(axis), int)
            else self.pattern.size(int(size), _identity(names.get(axis), name, axis))
            for axis, size in enumerate(array.shape)
        ]
        self.pattern.shapes[name] = array.dtype, shape
        return self._read(name) if isinstance(given, _Sizes) else placeholder(name, shape, array.dtype)

    def _read(self, name: str) -> Value:
        array = _on_host(self._data, name, self._runner.workspace)
        for size in self.pattern.shapes[name][1]:
            int(size)  # pins it
        if array.dtype.kind != "i":
            self.pattern.contents[name] = array.tobytes()
            return constant(array.copy())
        sizes = [self.pattern.size(number, (name, place)) for place, number in enumerate(array.ravel().tolist())]
        self.pattern.contents[name] = sizes
        return from_sizes(sizes, array.shape, array.dtype)


class _Variant:
    """A trace with its plan."""

    def __init__(self, trace: _Trace, workspace: Workspace, rates: Rates | None) -> None:
        scope = trace.pattern.scope
        self.trace = trace
        self.plan = compiler.make_plan(trace.graph, list(trace.inputs.values()), scope, workspace, rates)
        self._sizes = {
            name: scope.evaluator(v.op.sizes) for name, v in trace.sizes.items() if isinstance(v.op, p.Sizes)
        }

    def run(
        self, symbols: tuple[int, ...], data: dict[str, _Data], workspace: Workspace, timings: list[Timing] | None
    ) -> None:
        trace, used = self.trace, self.plan.used_inputs
        inputs = [_on_device(data[name], workspace) if n in used else None for n, name in enumerate(trace.inputs)]
        data.update(zip(trace.outputs, self.plan.run(symbols, inputs, timings), strict=True))
        data.update(trace.constants)
        for name, value in trace.sizes.items():
            data[name] = _Sizes(np.array(self._sizes[name](*symbols), value.dtype).reshape(concrete(value.shape)))


class Runner:
    """Computes one set of a model's tensors from one set of its inputs."""

    def __init__(self, model: Model, outputs: Sequence[str], workspace: Workspace, rates: Rates | None) -> None:
        self.model, self.outputs, self.workspace, self._rates = model, outputs, workspace, rates
        self._nodes = model.nodes_for(outputs)
        self._variants: dict[int, list[_Variant]] = {}  # by how many nodes are left; the last used comes first
        self.launches = 0

    def run(self, feeds: Mapping[str, Array | Tensor], timings: list[Timing] | None = None) -> list[Tensor]:
        data: dict[str, _Data] = dict(feeds)
        nodes: Sequence[Node] = self._nodes
        self.launches = 0
        while True:
            variant, symbols = self._variant(nodes, data)
            variant.run(symbols, data, self.workspace, timings)
            self.launches += variant.plan.launch_count
            if not (nodes := variant.trace.rest):
                return [_on_device(data[name], self.workspace) for name in self.outputs]

    def explain(self, feeds: Mapping[str, Array | Tensor], observe: compiler.Observer) -> None:
        """Shows each stage of compiling. Only segments that a later one depends on are built and run."""
        data: dict[str, _Data] = dict(feeds)
        nodes: Sequence[Node] = self._nodes
        while True:
            trace = _Trace(self, nodes, data)
            compiler.lower(trace.graph, self.workspace.target, self._rates, observe)
            if not trace.rest:
                return
            variant, symbols = self._variant(nodes, data)
            variant.run(symbols, data, self.workspace, None)
            nodes = variant.trace.rest

    def _variant(self, nodes: Sequence[Node], data: dict[str, _Data]) -> tuple[_Variant, tuple[int, ...]]:
        variants = self._variants.setdefault(len(nodes), [])
        best: tuple[float, _Variant, tuple[int, ...]] | None = None
        for variant in variants:
            symbols = variant.trace.pattern.match(data, self.workspace)
            if symbols is not None and (misfit := variant.plan.misfit(symbols)) < math.inf:
                best = best if best and best[0] <= misfit else (misfit, variant, symbols)
        if best:
            _, variant, symbols = best
            variants.remove(variant)
        else:
            variant = _Variant(_Trace(self, nodes, data), self.workspace, self._rates)
            symbols = tuple(symbol.value for symbol in variant.trace.pattern.scope.symbols)
        variants[:] = [variant, *variants[: _MOST_VARIANTS - 1]]
        return variant, symbols


def _identity(dimension: int | str | None, tensor: str, axis: int) -> Hashable:
    return (tensor, axis) if dimension in (None, "?") else dimension


def _is_whole_sizes(value: Value) -> bool:
    return isinstance(value.op, p.Sizes) and value.dtype.kind == "i"


def _unwrapped(given: _Data) -> Array | Tensor | Value:
    return given.array if isinstance(given, _Sizes) else given


def _on_host(data: dict[str, _Data], name: str, workspace: Workspace) -> Array:
    given = _unwrapped(data[name])
    assert not isinstance(given, Value)
    if isinstance(given, Tensor):
        given = data[name] = workspace.download(given)
    return given


def _on_device(given: _Data, workspace: Workspace) -> Tensor:
    tensor = _unwrapped(given)
    assert not isinstance(tensor, Value)
    return tensor if isinstance(tensor, Tensor) else workspace.upload(tensor)
