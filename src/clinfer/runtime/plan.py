"""A plan is a flat list of launches whose arguments are bound once for each set of sizes, and then replayed."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from clinfer.errors import InputError
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import Array, DType
from clinfer.ir.expr import Size
from clinfer.ir.sizes import Scope, current
from clinfer.ir.value import Value
from clinfer.ir.views import base_of
from clinfer.runtime.arena import assign_slots, require_fit, require_room
from clinfer.runtime.launch import COUNTERS, Launch, stored_as
from clinfer.runtime.programs import Program
from clinfer.runtime.step import Step, Turn, enqueue, fitting_kernel, handle_of
from clinfer.runtime.workspace import Tensor, Workspace

_SCHEDULE_REACH = 4  # a plan with schedules chosen for its sizes serves runs up to this many times larger or smaller
_FLUSH_EVERY = 64  # launches; a desktop's watchdog resets a GPU that is given too much at once


@dataclass(frozen=True)
class Timing:
    """One launch of a profiled run."""

    launch: Launch
    operations: int
    bytes_moved: int
    event: Any
    scope: Scope  # of the launch's sizes
    symbols: tuple[int, ...]

    @property
    def start(self) -> int:
        """In nanoseconds on the device's clock, as is `end`."""
        return int(self.event.profile.start)

    @property
    def end(self) -> int:
        return int(self.event.profile.end)


class Plan:
    def __init__(
        self,
        launches: Sequence[Launch],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        scope: Scope,
        workspace: Workspace,
    ) -> None:
        self.launches = [link for launch in launches for link in launch.links or [launch]]  # a chain's, one by one
        self._scope, self._workspace = scope, workspace
        self._table: dict[Size, int] = {}  # every size that binding needs, evaluated together
        self._checks = [check for launch in launches for check in launch.checks]
        self._output_sizes = [self._entry(value.size * stored_as(value).itemsize) for value in outputs]
        self._outputs = [([self._entry(size) for size in value.shape], stored_as(value)) for value in outputs]

        outputs = [base_of(value) for value in outputs]
        slots = assign_slots(self.launches, set(outputs))
        self._slot_sizes: list[set[int]] = [set() for _ in set(slots.values())]
        for value, slot in slots.items():
            self._slot_sizes[slot].add(self._entry(value.size * stored_as(value).itemsize))

        self._weight_bytes = 0
        self._slot_bytes([current(size) for size in self._table])

        ports = {_port(value): number for number, value in enumerate([*inputs, *outputs])}
        read = (value for launch in launches for value in launch.reads)
        self._weights = workspace.weights.load(x for x in read if x.is_constant and x not in slots and x not in ports)
        self._weight_bytes = sum(each.size for each in set(self._weights.values()))
        self._faults = workspace.upload(np.zeros(len(self._checks), np.int32))
        programs = workspace.build(launch.source for launch in launches)
        self._steps: list[Step] = []
        first_check = 0
        for launch in launches:
            self._steps.append(self._prepare(launch, programs[launch.source], slots, ports, first_check))
            first_check += len(launch.checks)

        self.serves, self._estimates = lru_cache(16)(scope.checker()), scope.evaluator(scope.estimates)
        self._evaluate = scope.evaluator(self._table)
        self._bound: tuple[tuple[int, ...], int] | None = None
        self._ready: list[Turn] = []
        self._bursts: list[list[Turn]] = []  # the same turns, in runs that need nothing done between them
        self._last_checking = 0  # its place among the turns, from 1
        self._grid_entries = list({entry: None for step in self._steps for entry in (step.groups, step.repeats)})
        self._grids: list[int] | None = None  # their values
        self._placed: tuple[int, list[int]] | None = None  # the arena's generation, and the bytes of each slot
        self._bound_outputs: list[tuple[tuple[int, ...], DType]] = []
        self.used_inputs = {port for step in self._steps for _, port in step.ports if port < len(inputs)}

    def _entry(self, size: Size) -> int:
        return self._table.setdefault(size, len(self._table))

    def _slot_bytes(self, sizes: Sequence[int]) -> list[int]:
        """Refuses a run that the device has no room for, before anything is allocated."""
        slots = [max(sizes[entry] for entry in slot) for slot in self._slot_sizes]
        needed = slots + [sizes[entry] for entry in self._output_sizes]
        require_fit(max(needed, default=0), self._workspace.limits)
        require_room(self._weight_bytes + sum(needed), "this run needs", self._workspace.limits)
        return slots

    def _prepare(
        self, launch: Launch, program: Program, slots: dict[Value, int], ports: dict[Any, int], first_check: int
    ) -> Step:
        """Binds what never changes, and notes where the rest will come from."""
        workspace = self._workspace
        step = Step(
            launch,
            fitting_kernel(launch, program, workspace),
            groups=self._entry(launch.groups),
            repeats=self._entry(1 if launch.repeats is None else launch.repeats),
            start=None if launch.start == 0 else self._entry(launch.start),
        )
        argument = 0
        for value in launch.writes + launch.reads:
            port = ports.get(_port(value))
            if value in slots:
                step.slots.append((argument, slots[value], stored_as(value).itemsize))
            elif value is COUNTERS:
                step.set_buffer(argument, workspace.counters, 0)
            elif port is not None:
                step.ports.append((argument, port))
                step.set_buffer(argument, None, 0)
            else:
                step.set_buffer(argument, self._weights[value], 0)
            argument += 2
        if launch.checks:
            step.set_buffer(argument, self._faults.buffer, first_check)
            argument += 2
        step.sizes = [(place, self._entry(size)) for place, size in enumerate(launch.sizes, argument)]
        return step

    def _bind(self, symbols: tuple[int, ...]) -> list[int]:
        """Places the values and sizes the grids, and gives the table of sizes."""
        self._bound = None
        sizes = self._evaluate(*symbols)
        self._bound_outputs = [(tuple(sizes[entry] for entry in shape), dtype) for shape, dtype in self._outputs]
        self._place(self._slot_bytes(sizes))
        grids = [sizes[entry] for entry in self._grid_entries]
        if grids != self._grids:  # a growing cache changes sizes with every token, but seldom a grid
            self._ready = [
                step.turn(groups, count)
                for step in self._steps
                if (groups := sizes[step.groups])
                for count in range(sizes[step.repeats])
            ]
            self._last_checking = max((n for n, (x, *_) in enumerate(self._ready, 1) if x.launch.checks), default=0)
            self._grids, self._bursts = grids, []
        return sizes

    def _place(self, needed: list[int]) -> None:
        """Slots stay where they are while they are large enough, which spares most of a new size's binding."""
        arena = self._workspace.arena
        if self._placed and self._placed[0] == arena.generation and all(map(operator.le, needed, self._placed[1])):
            return
        self._placed, places = None, arena.place(needed)
        for step in self._steps:
            for argument, slot, itemsize in step.slots:
                step.set_buffer(argument, places[slot][0], places[slot][1] // itemsize)
        self._placed = arena.generation, needed

    def misfit(self, symbols: tuple[int, ...]) -> float:
        """How many times larger or smaller than its own sizes these are; infinite if it should not serve them."""
        if not self.serves(*symbols):
            return math.inf
        pairs = zip(self._estimates(*symbols), self._scope.estimates.values(), strict=True)
        ratio = max((max(pair) / max(min(pair), 1) for pair in pairs if any(pair)), default=1)
        return ratio if ratio <= _SCHEDULE_REACH else math.inf

    @property
    def launch_count(self) -> int:
        """For the sizes of the last run."""
        return len(self._ready)

    def run(
        self,
        symbols: tuple[int, ...],
        inputs: Sequence[Tensor | None],
        timings: list[Timing] | None = None,
        allocate: Callable[[tuple[int, ...], DType], Tensor] | None = None,
    ) -> list[Tensor]:
        workspace, queue = self._workspace, self._workspace.queue
        sizes = None if self._bound == (symbols, workspace.arena.generation) else self._bind(symbols)
        outputs = [(allocate or workspace.allocate)(shape, dtype) for shape, dtype in self._bound_outputs]
        tensors: list[Any] = [*inputs, *outputs]

        # What has changed is set just before each launch, so that the device is at work meanwhile.
        handle, events, faults, count = handle_of(queue), [], None, 0
        for burst in self._in_bursts() if sizes is None and timings is None else zip(self._ready):
            step, _, repeat, _ = burst[0]
            count += len(burst)
            for argument, port in step.ports:
                step.kernel.set_arg(argument, tensors[port].buffer)
            if sizes:
                step.set_sizes(sizes)
            if repeat:
                step.kernel._set_arg_buf(step.sizes[0][0], repeat)
            if timings is None:
                enqueue(handle, burst)
            else:
                events += burst[0].enqueue_for_events(queue)
            if count == self._last_checking:  # which is seldom the last, so the rest need not be waited for
                faults = workspace.start_download(self._faults)
            if count % _FLUSH_EVERY == 0:
                queue.flush()
        queue.flush()
        self._bound = symbols, workspace.arena.generation
        if timings is not None:
            queue.finish()  # first, since the rest would take a core from a CPU's kernels
            timings += (self._timing(launch, symbols, event) for launch, event in events)
        if faults:
            self._raise_fault(symbols, *faults)
        return outputs

    def _in_bursts(self) -> list[list[Turn]]:
        if not self._bursts:
            bursts: list[list[Turn]] = []
            for count, turn in enumerate(self._ready):
                if turn.step.ports or turn.repeat or count == self._last_checking or count % _FLUSH_EVERY == 0:
                    bursts.append([])
                bursts[-1].append(turn)
            self._bursts = bursts
        return self._bursts

    def _timing(self, launch: Launch, symbols: tuple[int, ...], event: Any) -> Timing:
        operations, bytes_moved = self._scope.evaluator([launch.operations, launch.bytes_moved])(*symbols)
        return Timing(launch, operations, bytes_moved, event, self._scope, symbols)

    def _raise_fault(self, symbols: tuple[int, ...], arrival: Any, data: Array) -> None:
        arrival.wait()
        if (flags := data.view(np.int32)).any():
            cl.enqueue_copy(self._workspace.queue, self._faults.buffer, np.zeros_like(flags))
            check = self._checks[flags.argmax()]
            if isinstance(check.op, p.Gather | p.Scatter):
                (extent,) = self._scope.evaluator([check.inputs[0].shape[check.op.axis]])(*symbols)
                message = f"an index is out of range for an axis of size {extent}"
            else:
                assert isinstance(check.op, p.Require)
                message = check.op.message
            raise InputError(f"{check.origin}: {message}" if check.origin else message)


def _port(value: Value) -> object:
    return value.op if isinstance(value.op, p.Input) else value
