"""Runs a body of nodes: finds or traces a plan that fits the inputs, and replays it.

A body runs as one segment, unless a node needs the contents of a computed tensor (a shape or a condition, say) or is
the host's, as a loop is. The segment then ends before that node, and the next one starts by reading the tensor back.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from clinfer import compiler
from clinfer.compiler import Plans
from clinfer.errors import CancelledError, InputError
from clinfer.frontends.onnx import text
from clinfer.frontends.onnx.inlining import body_for
from clinfer.frontends.onnx.model import Model
from clinfer.frontends.onnx.nodes import ENTROPY, Body, Node, Rest
from clinfer.frontends.onnx.running.data import Datum, Folded, KnownSizes, is_text, on_device, on_host, unfolded
from clinfer.frontends.onnx.running.trace import Segment, Trace
from clinfer.frontends.onnx.tracer import blaming
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Array, for_numpy
from clinfer.ir.sizes import concrete, evaluator
from clinfer.ir.value import constant
from clinfer.passes.strassen import Rates
from clinfer.runtime import copies
from clinfer.runtime.executable import Executable, Timing
from clinfer.runtime.sharing import SharedMemory
from clinfer.runtime.target import Target
from clinfer.runtime.workspace import Tensor, Workspace

_STREAK = 10  # equal runs in a row, beside which preparing to replay them costs little


class Repeat(NamedTuple):
    """A run that took just one plan, at the same sizes as several before it."""

    plan: Executable
    segment: Segment
    symbols: tuple[int, ...]
    results: dict[str, Tensor]
    wanted: Sequence[str]


@dataclass
class Record:
    """What happened in one run."""

    launches: int = 0
    host_ops: dict[str, None] = field(default_factory=dict)
    timings: list[Timing] | None = None
    shared: SharedMemory | None = None  # for the model's outputs
    repeat: Repeat | None = None  # noted only where those are shared
    states: tuple[str, ...] = ()  # the inputs that may be changed in place
    observe: compiler.Observer | None = None  # is shown the stages of each segment, once
    observed: set[Rest] = field(default_factory=set)
    options: object = None  # onnxruntime's RunOptions


class _Resumed:
    """A segment, with what is worked out from it once in a process."""

    def __init__(self, segment: Segment, rest: Rest, model: Model) -> None:
        for inlining in segment.path:
            assert rest.node is not None
            rest = rest.after_node(body_for(rest.node, inlining, model.reader))
        self.host_node, self.is_last = rest.node if segment.ends_for_host else None, rest.node is None
        self.following = rest.after_node() if self.host_node else rest
        self.sizes = [
            (name, evaluator(len(segment.pattern.symbols), value.op.sizes), value.dtype, concrete(value.shape))
            for name, value in segment.sizes.items()
            if isinstance(value.op, p.Sizes)
        ]


class Runner:
    """Computes one set of a model's tensors from one set of its inputs."""

    def __init__(
        self, model: Model, outputs: Sequence[str], workspace: Workspace, rates: Rates | None, plans: Plans[Segment]
    ) -> None:
        self.model, self.workspace, self._rates, self._plans = model, workspace, rates, plans
        self.outputs = outputs
        self._main = Body(tuple(model.nodes_for(outputs)), (), tuple(outputs))
        self._resumed = WeakKeyDictionary[Segment, _Resumed]()
        self._last_taken: tuple[Executable, tuple[int, ...]] | None = None
        self._streak = 0

    def run(self, feeds: Mapping[str, Datum], record: Record) -> list[Datum]:
        with nullcontext() if self._resumed else self._plans.first_run():
            return self.run_body(self._main, dict(feeds), record)

    def run_body(self, body: Body, data: dict[str, Datum], record: Record) -> list[Datum]:
        if getattr(record.options, "terminate", False):
            raise CancelledError("the run was stopped, because its options have `terminate` set")
        rest = Rest(body)
        while rest.node:
            if record.observe and rest not in record.observed:
                record.observed.add(rest)
                trace = Trace(self.model, rest, data, (), self.workspace)
                compiler.lower(trace.graph, self.workspace.target, self._rates, record.observe)
                if body is self._main and trace.is_last:
                    return []  # nothing depends on it, so it need not be built
            rest = self._run_segment(rest, data, record, is_main=body is self._main)
        return [self.datum(name, data) for name in body.outputs]

    def _run_segment(self, rest: Rest, data: dict[str, Datum], record: Record, *, is_main: bool) -> Rest:
        workspace = self.workspace
        states = record.states if is_main and not record.host_ops else ()  # the host may have passed one on as it is

        def trace(target: Target) -> tuple[compiler.Draft, Segment]:
            traced = Trace(self.model, rest, data, states, workspace)
            return compiler.draft(traced.graph, traced.inputs, traced.scope, target, self._rates), traced.segment

        plan, segment, symbols = self._plans.find((rest, states), lambda x: x.pattern.match(data, workspace), trace)
        resumed = self._resumed.get(segment) or self._resumed.setdefault(segment, _Resumed(segment, rest, self.model))
        allocate = record.shared.allocate if record.shared and is_main and resumed.is_last else None
        used = plan.used_inputs
        inputs = [on_device(data[name], workspace) if n in used else None for n, name in enumerate(segment.inputs)]
        results = plan.run(symbols, inputs, record.timings, allocate)
        made = {
            name: Tensor(tensor.buffer, tensor.shape, for_numpy(dtype))
            for (name, dtype), tensor in zip(segment.outputs.items(), results, strict=True)
        }
        if allocate and rest == Rest(self._main) and self._ends_streak(plan, symbols):
            record.repeat = Repeat(plan, segment, symbols, made, self.outputs)
        data.update(made)
        data.update(segment.constants)
        for name, evaluate, dtype, shape in resumed.sizes:
            data[name] = KnownSizes(np.array(evaluate(*symbols), dtype).reshape(shape))
        record.launches += plan.launch_count
        if resumed.host_node:
            _Host(self, data, record).run_node(resumed.host_node)
        return resumed.following

    def _ends_streak(self, plan: Executable, symbols: tuple[int, ...]) -> bool:
        self._streak = self._streak + 1 if self._last_taken == (plan, symbols) else 1
        self._last_taken = plan, symbols
        return self._streak % _STREAK == 0

    def datum(self, name: str, data: Mapping[str, Datum]) -> Datum:
        return data[name] if name in data else self.model.weights[name] if name else None

    def as_constant(self, datum: Datum) -> Datum:
        """If it is one of the model's weights."""
        return self._constants.get(id(datum), datum)

    @cached_property
    def _constants(self) -> dict[int, Folded]:
        return {id(x): Folded.of(constant(x, key=name)) for name, x in self.model.weights.items() if not is_text(x)}


@dataclass
class _Host:
    """Runs the operators that are the host's, and gives them what `Host` promises."""

    runner: Runner
    data: dict[str, Datum]
    record: Record

    def run_node(self, node: Node) -> None:
        assert node.operator is not None
        inputs = [self.runner.datum(name, self.data) for name in node.inputs]
        with blaming(node, lambda: ""):
            if node.operator.needs_host:
                results = node.operator.function(*inputs, **node.attributes, host=self)
            else:
                results = inputs if node.kind == "Identity" else text.run(node, inputs, self)
            self.data.update((name, results[place]) for place, name in enumerate(node.outputs) if name)
        self.record.host_ops[node.label] = None

    def read(self, tensor: Any) -> Array:
        return on_host(tensor, self.runner.workspace)

    def run_body(self, body: Body, inputs: Sequence[Any]) -> list[Any]:
        entropy = self.data[ENTROPY] = self.read(self.data[ENTROPY]) + np.array([0, 2**32], np.uint64)
        captured = {name: self.data[name] for name in body.captured if name in self.data} | {ENTROPY: entropy}
        given = {
            # Some exporters carry weights through a loop as states. As constants, they are packed only once.
            name: self.runner.as_constant(each) if name in body.outputs else unfolded(each)
            for name, each in zip(body.inputs, inputs, strict=True)
        }
        return self.runner.run_body(body, captured | given, self.record)

    def join(self, tensors: Sequence[Any], axis: int, *, is_new_axis: bool) -> Datum:
        if not tensors:
            raise InputError("the sequence is empty")
        axis = _counted(axis, len(tensors[0].shape) + is_new_axis)
        if all(map(is_text, tensors)):
            return np.stack(tensors, axis) if is_new_axis else np.concatenate(tensors, axis)
        pieces = [on_device(each, self.runner.workspace) for each in tensors]
        pieces = [each._replace(shape=(*each.shape[:axis], *[1] * is_new_axis, *each.shape[axis:])) for each in pieces]
        return copies.join(pieces, axis, self.runner.workspace)

    def split(self, tensor: Any, axis: int, sizes: Sequence[int], *, keeps_axis: bool) -> list[Any]:
        axis, workspace = _counted(axis, len(tensor.shape)), self.runner.workspace
        if is_text(tensor):
            if min(sizes, default=0) < 0 or sum(sizes) != tensor.shape[axis]:
                raise InputError(f"parts of {list(sizes)} do not make up axis {axis}")
            texts = np.split(tensor, np.cumsum(sizes, dtype=int), axis)[:-1]
            return [each if keeps_axis else each.squeeze(axis) for each in texts]
        pieces = copies.split(on_device(tensor, workspace), axis, sizes, workspace)
        return [
            each if keeps_axis else each._replace(shape=each.shape[:axis] + each.shape[axis + 1 :]) for each in pieces
        ]


def _counted(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank
