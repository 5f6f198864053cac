"""One launch of a plan: its built kernel, and where each argument comes from."""

import ctypes
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.runtime.launch import Launch
from clinfer.runtime.programs import Program
from clinfer.runtime.workspace import Workspace

_OFFSET = struct.Struct("Q")
_DRIVERS_OWN = 128  # bytes of local memory that a driver may count for itself, beyond its limit
# pyopencl asks for an event with every launch, which makes a launch a tenth slower on NVIDIA's driver.
_enqueue = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__).clEnqueueNDRangeKernel


class GroupTooLargeError(DeviceError):
    """A built kernel's work-groups take more work-items or local memory than the device gives it."""


@dataclass
class Step:
    launch: Launch
    kernel: Any
    slots: list[tuple[int, int, int]] = field(default_factory=list)  # argument, arena slot, bytes per element
    ports: list[tuple[int, int]] = field(default_factory=list)  # argument, which of the inputs and outputs
    sizes: list[tuple[int, int]] = field(default_factory=list)  # argument, place in the plan's table of sizes
    groups: int = 0  # place in that table, as are the next two
    repeats: int = 0
    start: int | None = None

    def set_buffer(self, argument: int, buffer: Any, offset: int) -> None:
        self.kernel.set_arg(argument, buffer)
        # `set_arg` finds out that this is no buffer by catching an exception, which takes 30 times as long.
        self.kernel._set_arg_buf(argument + 1, _OFFSET.pack(offset))

    def set_sizes(self, sizes: Sequence[int]) -> None:
        for argument, entry in self.sizes:
            self.kernel._set_arg_buf(argument, struct.pack(self.launch.index_type.char, sizes[entry]))
        if self.start is not None:
            self.kernel._set_arg_buf(1, _OFFSET.pack(sizes[self.start]))

    def turn(self, groups: int, count: int) -> "Turn":
        launch = self.launch
        repeat = None if launch.repeats is None else struct.pack(launch.index_type.char, count)
        grid, group = (struct.pack("N", items) for items in (groups * launch.group_size, launch.group_size))
        return Turn(self, groups, repeat, (handle_of(self.kernel), 1, None, grid, group, 0, None, None))


class Turn(NamedTuple):
    """A step with its grid. One that repeats has several."""

    step: Step
    groups: int
    repeat: bytes | None  # the argument that tells it which
    call: tuple[Any, ...]  # what clEnqueueNDRangeKernel takes after the queue

    def enqueue_for_events(self, queue: cl.CommandQueue) -> list[tuple[Launch, Any]]:
        """A chain is launched for each of its links, so that they are timed apart."""
        launch, kernel = self.step.launch, self.step.kernel
        grid = (self.groups * launch.group_size,), (launch.group_size,)
        if not launch.links:
            return [(launch, cl.enqueue_nd_range_kernel(queue, kernel, *grid))]
        events, alone = [], self.step.sizes[0][0]
        try:
            for number, link in enumerate(launch.links, 1):
                kernel._set_arg_buf(alone, struct.pack("i", number))
                events.append((link, cl.enqueue_nd_range_kernel(queue, kernel, *grid)))
        finally:
            kernel._set_arg_buf(alone, struct.pack("i", 0))
        return events


def enqueue(queue: Any, turns: Sequence[Turn]) -> None:
    """`queue` is from `handle_of`."""
    for turn in turns:
        if status := _enqueue(queue, *turn.call):
            name = next((name for name, code in vars(cl.status_code).items() if code == status), status)
            raise DeviceError(f"the device could not launch the kernel {turn.step.launch.name}: {name}")


def handle_of(owner: Any) -> Any:
    """In the form that ctypes passes on without converting it."""
    return ctypes.c_void_p.from_param(owner.int_ptr)


def fitting_kernel(launch: Launch, program: Program, workspace: Workspace) -> Any:
    kernel: Any = cl.Kernel(program, launch.name)
    items, local = (
        kernel.get_work_group_info(each, workspace.queue.device)
        for each in (cl.kernel_work_group_info.WORK_GROUP_SIZE, cl.kernel_work_group_info.LOCAL_MEM_SIZE)
    )
    if launch.group_size > min(items, workspace.limits.work_group_size):
        raise GroupTooLargeError(f"the kernel {launch.name} cannot run in work-groups of {launch.group_size}")
    if local > workspace.limits.local_memory + _DRIVERS_OWN:
        raise GroupTooLargeError(f"the kernel {launch.name} needs {local:,} bytes of local memory")
    return kernel
