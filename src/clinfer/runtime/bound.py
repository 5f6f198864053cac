"""One launch of a plan with its built kernel, and setting that kernel's arguments."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.runtime.loader import library
from clinfer.runtime.plan import Dispatch, Kernel
from clinfer.runtime.programs import Program
from clinfer.runtime.workspace import Workspace

_OFFSET = struct.Struct("Q")
_SPILL_MEM_SIZE_INTEL = 0x4109
_DRIVERS_OWN = 128  # bytes of local memory that a driver may count for itself, beyond its limit
# pyopencl asks for an event with every launch, which makes a launch a tenth slower on NVIDIA's driver.
_enqueue = library.clEnqueueNDRangeKernel


class GroupTooLargeError(DeviceError):
    """A built kernel's work-groups take more work-items or local memory than the device gives it."""


class BoundKernel:
    def __init__(self, dispatch: Dispatch, program: Program, workspace: Workspace) -> None:
        self.dispatch, self.kernel = dispatch, _fitting_kernel(dispatch, program, workspace)
        self.ports = [(2 * n, each.place) for n, each in enumerate(dispatch.operands) if each.kind == "port"]
        self.first_size = 2 * (len(dispatch.operands) + (dispatch.first_check is not None))

    def set_buffer(self, operand: int, buffer: Any, offset: int) -> None:
        self.kernel.set_arg(2 * operand, buffer)
        # `set_arg` finds out that this is no buffer by catching an exception, which takes 30 times as long.
        self.kernel._set_arg_buf(2 * operand + 1, _OFFSET.pack(offset))

    def set_sizes(self, sizes: Sequence[int]) -> None:
        for argument, entry in enumerate(self.dispatch.sizes, self.first_size):
            self.kernel._set_arg_buf(argument, struct.pack(self.dispatch.index_type.char, sizes[entry]))

    def call(self, groups: range, repeat: int, share: float = 1) -> "Call":
        dispatch = self.dispatch
        counter = None if dispatch.repeats is None else struct.pack(dispatch.index_type.char, repeat)
        first, grid, group = (struct.pack("N", n * dispatch.group_size) for n in (groups.start, len(groups), 1))
        arguments = handle_of(self.kernel), 1, first if groups.start else None, grid, group, 0, None, None
        return Call(self, groups, share, counter, arguments)


class Call(NamedTuple):
    """A kernel with its grid. One that repeats has several, and so has one that is launched in pieces."""

    bound: BoundKernel
    groups: range
    share: float  # of the kernel's work
    repeat: bytes | None  # the argument that tells it which
    arguments: tuple[Any, ...]  # what clEnqueueNDRangeKernel takes after the queue

    def enqueue_for_events(self, queue: cl.CommandQueue) -> list[tuple[Kernel, Any]]:
        """A chain is launched for each of its links, so that they are timed apart."""
        dispatch, kernel = self.bound.dispatch, self.bound.kernel
        items, group, first = ((count * dispatch.group_size,) for count in (len(self.groups), 1, self.groups.start))
        grid = items, group, first
        if not dispatch.links:
            return [(dispatch.kernel, cl.enqueue_nd_range_kernel(queue, kernel, *grid))]
        events, alone = [], self.bound.first_size
        try:
            for number, link in enumerate(dispatch.links, 1):
                kernel._set_arg_buf(alone, struct.pack("i", number))
                events.append((link, cl.enqueue_nd_range_kernel(queue, kernel, *grid)))
        finally:
            kernel._set_arg_buf(alone, struct.pack("i", 0))
        return events


def enqueue(queue: Any, calls: Sequence[Call]) -> None:
    """`queue` is from `handle_of`."""
    for call in calls:
        if status := _enqueue(queue, *call.arguments):
            name = next((name for name, code in vars(cl.status_code).items() if code == status), status)
            raise DeviceError(f"the device could not launch the kernel {call.bound.dispatch.kernel.name}: {name}")


def handle_of(owner: Any) -> Any:
    """In the form that ctypes passes on without converting it."""
    return ctypes.c_void_p.from_param(owner.int_ptr)


def private_bytes(program: Program, name: str, device: cl.Device) -> int:
    """What a work-item of a built kernel keeps outside its registers."""
    kernel, spilled = cl.Kernel(program, name), ctypes.c_uint64()
    # Only Intel's driver answers this, and it leaves spills out of the standard figure.
    question = handle_of(kernel), handle_of(device), _SPILL_MEM_SIZE_INTEL
    library.clGetKernelWorkGroupInfo(*question, ctypes.c_size_t(8), ctypes.byref(spilled), None)
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.PRIVATE_MEM_SIZE, device)) + spilled.value


def _fitting_kernel(dispatch: Dispatch, program: Program, workspace: Workspace) -> Any:
    name = dispatch.kernel.name
    kernel: Any = cl.Kernel(program, name)
    items, local = (
        kernel.get_work_group_info(each, workspace.queue.device)
        for each in (cl.kernel_work_group_info.WORK_GROUP_SIZE, cl.kernel_work_group_info.LOCAL_MEM_SIZE)
    )
    if dispatch.group_size > min(items, workspace.limits.work_group_size):
        raise GroupTooLargeError(f"the kernel {name} cannot run in work-groups of {dispatch.group_size}")
    if local > workspace.limits.local_memory + _DRIVERS_OWN and not dispatch.kernel.code.ptx_target:
        raise GroupTooLargeError(f"the kernel {name} needs {local:,} bytes of local memory")
    return kernel
