"""A plan on a device. Its kernels' arguments are bound once for each set of sizes, and then replayed."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from clinfer.errors import InputError
from clinfer.ir.dtypes import Array, DType
from clinfer.ir.sizes import evaluator
from clinfer.runtime import pacing
from clinfer.runtime.arena import require_fit, require_room
from clinfer.runtime.bound import BoundKernel, Call, enqueue, handle_of
from clinfer.runtime.plan import Kernel, Plan
from clinfer.runtime.workspace import Tensor, Workspace


@dataclass(frozen=True)
class Timing:
    kernel: Kernel
    operations: int
    bytes_moved: int
    event: Any
    plan: Plan
    symbols: tuple[int, ...]

    @property
    def start(self) -> int:
        """In nanoseconds on the device's clock, as is `end`."""
        return int(self.event.profile.start)

    @property
    def end(self) -> int:
        return int(self.event.profile.end)


class Executable:
    def __init__(self, plan: Plan, workspace: Workspace, symbols: tuple[int, ...]) -> None:
        """`symbols` are those of the first run, which is refused before anything is loaded if it cannot fit."""
        self.plan, self._workspace = plan, workspace
        with workspace.loading(codes := [each.kernel.code for each in plan.dispatches]):
            self._evaluate, self._weight_bytes = evaluator(plan.symbols, plan.sizes), 0
            self._slot_bytes(self._evaluate(*symbols))
            self._weights = workspace.weights.load(plan.weights)
            programs = workspace.build(codes)
        self._weight_bytes = sum(each.size for each in set(self._weights))
        self._faults = workspace.upload(np.zeros(len(plan.checks), np.int32))
        self._kernels = [BoundKernel(each, programs[each.kernel.code], workspace) for each in plan.dispatches]
        for kernel in self._kernels:
            self._bind_fixed(kernel)
        self.used_inputs = {port for kernel in self._kernels for _, port in kernel.ports if port < plan.inputs}

        self._bound: tuple[tuple[int, ...], int] | None = None  # the symbols, and the arena's generation
        self._placed: tuple[int, list[int]] | None = None  # that generation, and the bytes of each slot
        self._shapes: list[tuple[int, ...]] = []  # of the outputs
        self._grid_entries = list({n for x in plan.dispatches for n in (x.groups, x.repeats) if n is not None})
        self._pacing = pacing.Pacing(plan, None if workspace.target.is_cpu else workspace.device.peak_rate)
        self._grids: list[int] | None = None  # their values, and the ticks
        self._calls: list[Call] = []
        self._bursts: list[list[Call]] = []  # the same calls, in runs that need nothing done between them
        self._last_checking = 0  # its place among the calls, from 1
        self._flushes: set[int] = set()  # likewise

    @property
    def launch_count(self) -> int:
        """For the sizes of the last run."""
        return len(self._calls)

    def run(
        self,
        symbols: tuple[int, ...],
        inputs: Sequence[Tensor | None],
        timings: list[Timing] | None = None,
        allocate: Callable[[tuple[int, ...], DType], Tensor] | None = None,
    ) -> list[Tensor]:
        workspace, queue = self._workspace, self._workspace.queue
        sizes = None if self._bound == (symbols, workspace.arena.generation) else self._bind(symbols)
        tensors: list[Any] = list(inputs)
        allocate = allocate or workspace.allocate
        for (_, dtype, own), shape in zip(self.plan.outputs, self._shapes, strict=True):
            tensors.append(allocate(shape, dtype) if own is None else tensors[own]._replace(shape=shape))

        # What has changed is set just before each launch, so that the device is at work meanwhile.
        handle, events, faults, count = handle_of(queue), list[tuple[Kernel, Any, float]](), None, 0
        for burst in self._in_bursts() if sizes is None and timings is None else zip(self._calls):
            bound, _, share, repeat, _ = burst[0]
            count += len(burst)
            for argument, port in bound.ports:
                bound.kernel.set_arg(argument, tensors[port].buffer)
            if sizes:
                bound.set_sizes(sizes)
            if repeat:
                bound.kernel._set_arg_buf(bound.first_size, repeat)
            if timings is None:
                enqueue(handle, burst)
            else:
                events += ((*each, share) for each in burst[0].enqueue_for_events(queue))
            if count == self._last_checking:  # which is seldom the last, so the rest need not be waited for
                faults = workspace.start_download(self._faults)
            if count in self._flushes:
                queue.flush()
        queue.flush()
        self._bound = symbols, workspace.arena.generation
        if timings is not None:
            queue.finish()  # first, since the rest would take a core from a CPU's kernels
            timings += (self._timing(symbols, *each) for each in events)
        if faults:
            self._raise_fault(symbols, faults())
        return tensors[len(inputs) :]

    def _slot_bytes(self, sizes: Sequence[int]) -> list[int]:
        """Refuses a run that the device has no room for, before anything is allocated."""
        slots = [max(sizes[entry] for entry in slot) for slot in self.plan.slots]
        outputs = (each for each in self.plan.outputs if each.input is None)
        needed = slots + [math.prod(sizes[entry] for entry in x.shape) * x.dtype.itemsize for x in outputs]
        require_fit(max(needed, default=0), self._workspace.limits)
        require_room(self._weight_bytes + sum(needed), "this run needs", self._workspace.limits)
        return slots

    def _bind_fixed(self, kernel: BoundKernel) -> None:
        dispatch = kernel.dispatch
        for number, (kind, place, _) in enumerate(dispatch.operands):
            if kind in ("weight", "port"):
                kernel.set_buffer(number, self._weights[place] if kind == "weight" else None, 0)
        if dispatch.first_check is not None:
            kernel.set_buffer(len(dispatch.operands), self._faults.buffer, dispatch.first_check)

    def _bind(self, symbols: tuple[int, ...]) -> list[int]:
        """Places the values and sizes the grids, and gives the table of sizes."""
        self._bound = None
        sizes = self._evaluate(*symbols)
        self._shapes = [tuple(sizes[entry] for entry in each.shape) for each in self.plan.outputs]
        self._place(self._slot_bytes(sizes))
        ticks = self._pacing.ticks(*symbols)
        grids = [sizes[entry] for entry in self._grid_entries] + ticks
        if grids != self._grids:  # a growing cache changes sizes with every token, but seldom a grid
            self._make_calls(sizes, ticks)
            self._grids = grids
        return sizes

    def _make_calls(self, sizes: list[int], ticks: list[int]) -> None:
        self._calls, self._bursts, lengths = [], [], []
        for kernel, place in zip(self._kernels, self._pacing.places, strict=True):
            groups, repeats = sizes[kernel.dispatch.groups], kernel.dispatch.repeats
            for repeat in range(0 if not groups else 1 if repeats is None else sizes[repeats]):
                for piece in pacing.pieces(groups, ticks[place]):
                    self._calls.append(kernel.call(piece, repeat, len(piece) / groups))
                    lengths.append(ticks[place] * len(piece) / groups)
        checking = (n for n, call in enumerate(self._calls, 1) if call.bound.dispatch.first_check is not None)
        self._last_checking, self._flushes = max(checking, default=0), set(pacing.flushes(lengths))

    def _place(self, needed: list[int]) -> None:
        """Slots stay where they are while they are large enough, which spares most of a new size's binding."""
        arena = self._workspace.arena
        if self._placed and self._placed[0] == arena.generation and all(map(operator.le, needed, self._placed[1])):
            return
        self._placed, places = None, arena.place(needed)
        residents = list(map(self._workspace.resident, self.plan.residents))
        for kernel in self._kernels:
            for number, (kind, place, itemsize) in enumerate(kernel.dispatch.operands):
                if kind == "slot":
                    kernel.set_buffer(number, places[place][0], places[place][1] // itemsize)
                elif kind == "resident":
                    kernel.set_buffer(number, residents[place], 0)
        self._placed = arena.generation, needed

    def _in_bursts(self) -> list[list[Call]]:
        if not self._bursts:
            bursts: list[list[Call]] = []
            for count, call in enumerate(self._calls):
                if call.bound.ports or call.repeat or count in (0, self._last_checking) or count in self._flushes:
                    bursts.append([])
                bursts[-1].append(call)
            self._bursts = bursts
        return self._bursts

    def _timing(self, symbols: tuple[int, ...], kernel: Kernel, event: Any, share: float) -> Timing:
        operations, bytes_moved = evaluator(len(symbols), [kernel.operations, kernel.bytes_moved])(*symbols)
        return Timing(kernel, round(operations * share), round(bytes_moved * share), event, self.plan, symbols)

    def _raise_fault(self, symbols: tuple[int, ...], data: Array) -> None:
        if (flags := data.view(np.int32)).any():
            cl.enqueue_copy(self._workspace.queue, self._faults.buffer, np.zeros_like(flags))
            message, extent = self.plan.checks[flags.argmax()]
            raise InputError(message if extent is None else f"{message} {self._evaluate(*symbols)[extent]}")
