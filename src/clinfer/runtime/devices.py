"""Listing devices and choosing one. A device counts only once a trial kernel has given the right answer."""

import math
import os
import re
import threading
from functools import cache, cached_property, partial
from typing import Literal

import numpy as np
import pyopencl as cl

from clinfer.errors import DeviceError, InputError
from clinfer.ir.dtypes import Array
from clinfer.runtime import drivers
from clinfer.runtime.caps import capped
from clinfer.runtime.programs import Builder
from clinfer.runtime.target import Limits, Precision, Target
from clinfer.runtime.tuning import Tuning

_TRIAL = "kernel void trial(global float *x) { x[get_global_id(0)] = sqrt(x[get_global_id(0)]) + 1.0f; }"
_lock = threading.RLock()


class Device:
    """One OpenCL device, as one driver offers it."""

    def __init__(self, device: cl.Device) -> None:
        self._device = device
        self._probed: dict[str, bool] = {}
        self.name: str = device.name.strip()
        self.platform: str = device.platform.name.strip()
        self.driver: str = device.driver_version.strip()
        self.version: str = device.version.strip()
        self.kind: Literal["cpu", "gpu"] = (
            "cpu" if device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU else "gpu"
        )
        self.shares_memory = bool(device.host_unified_memory)
        self._limits = Limits(
            compute_units=device.max_compute_units,
            work_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_memory=device.local_mem_size,
            memory=device.global_mem_size,
            largest_buffer=device.max_mem_alloc_size,
            float_lanes=device.native_vector_width_float,
            has_float64="cl_khr_fp64" in device.extensions.split(),
        )

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name} ({self.platform})>"

    @property
    def limits(self) -> Limits:
        return capped(self._limits)

    @property
    def index(self) -> int:
        """Its place in `clinfer.devices()`."""
        everything = candidates()
        return sum(rejection(each) is None for each in everything[: everything.index(self)])

    @property
    def queue(self) -> cl.CommandQueue:
        """The pyopencl queue that clinfer uses. Arrays for `run(on_device=True)` belong to its context."""
        drivers.require_own_process()
        with _lock:
            return self._queue

    @cached_property
    def _queue(self) -> cl.CommandQueue:
        self._context = cl.Context([self._device])  # to Intel's runtime, a queue alone does not keep it valid
        return cl.CommandQueue(self._context)


def behind(queue: cl.CommandQueue) -> Device:
    """The device of a user's own queue, set up to work on that queue."""
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise InputError("the array's queue runs out of order, and clinfer needs one that runs in order")
    drivers.note_use()
    device = Device(queue.device)
    device._context, device._queue = queue.context, queue
    return device


def candidates() -> list[Device]:
    """Every device once, best first, usable or not."""
    drivers.require_own_process()
    with _lock:
        return _candidates()


@cache
def _candidates() -> list[Device]:
    found: dict[tuple[str, str, str, int], cl.Device] = {}
    for platform in drivers.platforms():
        try:
            listed = platform.get_devices(cl.device_type.CPU | cl.device_type.GPU)
        except cl.Error:
            continue
        for place, device in enumerate(listed):
            found.setdefault((platform.name, device.name, device.driver_version, place), device)
    return [Device(device) for device in sorted(found.values(), key=_rank)]


def _rank(device: cl.Device) -> tuple[bool, bool, bool, int]:
    is_gpu = bool(device.type & cl.device_type.GPU)
    # Of two drivers for one CPU, PoCL takes longer to build programs.
    is_pocl = device.platform.name == "Portable Computing Language"
    return not is_gpu, bool(device.host_unified_memory), is_pocl, -device.max_compute_units * device.max_clock_frequency


def rejection(device: Device) -> str | None:
    """Why the device cannot be used, if it cannot."""
    with _lock:
        return _run_trial(device)


@cache
def _run_trial(device: Device) -> str | None:
    try:
        # Even this small a program would leave a CPU's compiler in memory.
        data = _run_alone(device, _TRIAL, "trial", np.array([0, 1, 4, 9], np.float32), least_helpers=1)
    except (cl.Error, DeviceError) as failure:
        return " ".join(str(failure).split())[:300]
    return None if np.allclose(data, [1, 2, 3, 4]) else "a trial kernel gave a wrong result"


def _probe(device: Device, source: str) -> bool:
    if os.environ.get("CLINFER_PORTABLE") == "1":
        return False
    if source not in device._probed:
        try:
            device._probed[source] = bool(_run_alone(device, source, "probe", np.zeros(1, np.int32))[0] == 1)
        except (cl.Error, DeviceError):
            device._probed[source] = False
    return device._probed[source]


def _run_alone(device: Device, source: str, name: str, data: Array, least_helpers: int = 0) -> Array:
    """What a kernel makes of its only argument, with a work-group for each element."""
    queue = device.queue
    kernel = cl.Kernel(Builder(queue.context).build_all([source], least_helpers)[source], name)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
    kernel.set_arg(0, buffer)
    items = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, queue.device)[0] or 1
    cl.enqueue_nd_range_kernel(queue, kernel, (data.size * items,), (items,))
    cl.enqueue_copy(queue, data, buffer)
    return data


def devices() -> list[Device]:
    """Each usable device once, best first."""
    return [device for device in candidates() if rejection(device) is None]


def choose(wanted: Device | str | int | None) -> Device:
    """The best usable device that is of a kind, has an index, or has some text in its name or its platform's."""
    if isinstance(wanted, Device):
        return wanted
    text = str(os.environ.get("CLINFER_DEVICE", "") if wanted is None else wanted).strip().lower()
    for device in candidates():
        if _matches(device, text) and rejection(device) is None:
            return device
    if usable := devices():
        listed = "; ".join(f"{each.index}: {each.name} ({each.kind}, {each.platform})" for each in usable)
        raise DeviceError(f"no usable OpenCL device matches {text!r}. The devices are {listed}")
    raise no_device_error()


def helpers_of(best: Device) -> list[Device]:
    """The devices that can take what does not fit the best one, without counting any memory twice.

    One GPU may be listed by several platforms, and all that share the host's memory have only that between them.
    """
    found, host = [], _host_memory() - best.shares_memory * best.limits.memory
    for device in devices():
        is_own = device.kind == "cpu" or device.platform == best.platform
        if device is not best and is_own and (not device.shares_memory or host > 0):
            found.append(device)
            host -= device.shares_memory * device.limits.memory
    return found


def _host_memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def no_device_error() -> DeviceError:
    rejected = "".join(f" {device.name} was rejected: {rejection(device)}." for device in candidates())
    return DeviceError(f"no usable OpenCL device was found.{rejected} {drivers.installation_advice()}")


def _matches(device: Device, text: str) -> bool:
    if text in ("cpu", "gpu"):
        return device.kind == text
    if text.isdecimal() and int(text) < len(candidates()):  # a larger number is part of a name, such as 4090
        return device.index == int(text)
    is_small_number = text.lstrip("-").isdecimal() and len(text) < 3
    return not is_small_number and text in f"{device.name}\n{device.platform}\n{device.version}".lower()


def tuning_of(device: Device) -> Tuning:
    return Tuning({"device": device.name, "platform": device.platform, "driver": device.driver})


def target_for(device: Device, precision: Precision = "fp32") -> Target:
    schedule = os.environ.get("CLINFER_SCHEDULE") or device.kind
    if schedule not in ("cpu", "gpu"):
        raise InputError(f"CLINFER_SCHEDULE is {schedule!r}, but must be 'cpu' or 'gpu'")
    # OpenCL has no query for registers. Devices that describe themselves through these extensions have 255 or 256.
    has_many_registers = re.search("cl_(nv|amd)_device_attribute_query", device._device.extensions)
    return Target(
        schedule="cpu" if schedule == "cpu" else "gpu",
        limits=device.limits,
        register_bytes=1024 if has_many_registers else 512,
        runs_on_cpu=device.kind == "cpu",
        probe=partial(_probe, device),
        precision=precision,
        tuned=tuning_of(device).usable(),
    )
