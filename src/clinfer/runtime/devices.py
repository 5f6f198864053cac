"""Listing devices and choosing one. A device counts only once a trial kernel has given the right answer."""

import math
import os
import threading
from dataclasses import replace
from functools import cache, cached_property
from typing import Literal

import pyopencl as cl
from pyopencl.characterize import has_fine_grain_buffer_svm

from clinfer.errors import DeviceError, InputError
from clinfer.runtime import cores, drivers, probes, vendors
from clinfer.runtime.caps import capped
from clinfer.runtime.target import Limits, Precision, Probe, Target
from clinfer.runtime.tuning import Tuning

_MOST_CARVED_OUT = 2**31  # bytes that firmware sets aside for an integrated GPU
_lock = threading.RLock()


class Device:
    """One OpenCL device, as one driver offers it."""

    def __init__(self, device: cl.Device) -> None:
        self._device = device
        self._probed: dict[Probe, bool] = {}
        self.name: str = device.name.strip()
        self.platform: str = device.platform.name.strip()
        self.driver: str = device.driver_version.strip()
        self.version: str = device.version.strip()
        self.kind: Literal["cpu", "gpu"] = "gpu" if vendors.is_gpu(device) else "cpu"
        self.shares_memory = bool(device.host_unified_memory)
        self.architecture = vendors.chip_of(device).architecture
        self._extensions = device.extensions.split()

    def __repr__(self) -> str:
        return f"<{self.kind} {self.description}>"

    @property
    def description(self) -> str:
        return f"{self.name} ({self.platform})"

    @property
    def limits(self) -> Limits:
        return capped(self._limits)

    @cached_property
    def _limits(self) -> Limits:
        device = self._device
        limits = Limits(
            compute_units=vendors.cores_of(device),
            work_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_memory=device.local_mem_size,
            memory=device.global_mem_size,
            largest_buffer=device.max_mem_alloc_size,
            float_lanes=device.native_vector_width_float,
            has_float64="cl_khr_fp64" in self._extensions,
        )
        # Such a GPU may report only its carve-out, though its driver maps half of the host's memory.
        if self._is_real_gpu and self.shares_memory and limits.memory <= _MOST_CARVED_OUT:
            mapped = _host_memory() / 2
            if 2 * limits.memory <= mapped < math.inf and probes.holds(self.queue, limits.memory * 3 // 2):
                return replace(limits, memory=int(mapped))
        return limits

    @cached_property
    def has_coherent_memory(self) -> bool:
        """Fine-grained SVM, on a CPU. A GPU may have to bypass its caches for that."""
        return self.kind == "cpu" and bool(has_fine_grain_buffer_svm(self._device))  # type: ignore[no-untyped-call]

    @property
    def _is_real_gpu(self) -> bool:
        """A simulator claims to be of every kind."""
        return not self._device.type & cl.device_type.CPU

    @cached_property
    def peak_rate(self) -> int | None:
        """Operations a second, if it is a GPU, which a watchdog resets when it is given too much at once."""
        return probes.peak_rate(self.queue, self._limits.compute_units) if self._is_real_gpu else None

    def passes(self, probe: Probe) -> bool:
        is_allowed = probe.is_portable or os.environ.get("CLINFER_PORTABLE") != "1"
        if not is_allowed or probe.extension not in (None, *self._extensions):
            return False
        if probe not in self._probed:
            self._probed[probe] = probes.passes(self.queue, probe.code)
        return self._probed[probe]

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
    return [Device(device) for device in vendors.ranked(list(found.values()))]


def rejection(device: Device) -> str | None:
    """Why the device cannot be used, if it cannot."""
    with _lock:
        return _run_trial(device)


@cache
def _run_trial(device: Device) -> str | None:
    try:
        return None if probes.computes(device.queue) else "a trial kernel gave a wrong result"
    except (cl.Error, DeviceError) as failure:
        return " ".join(str(failure).split())[:300]


def devices() -> list[Device]:
    """Each usable device once, best first."""
    return [device for device in candidates() if rejection(device) is None]


def wish(wanted: str | int | None) -> str:
    return str(os.environ.get("CLINFER_DEVICE", "") if wanted is None else wanted).strip().lower()


def choose(wanted: Device | str | int | None) -> Device:
    """The best usable device that is of a kind, has an index, or has some text in its name or its platform's."""
    if isinstance(wanted, Device):
        return wanted
    text = wish(wanted)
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
        is_own = _matches(device, "cpu") or (device.kind, device.platform) == ("gpu", best.platform)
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
    if text in ("", "cpu", "gpu"):  # an imitation must be asked for by name
        return text in ("", device.kind) and not device.architecture.is_imitation
    if text.isdecimal() and int(text) < len(candidates()):  # a larger number is part of a name, such as 4090
        return device.index == int(text)
    is_small_number = text.lstrip("-").isdecimal() and len(text) < 3
    return not is_small_number and text in f"{device.name}\n{device.platform}\n{device.version}".lower()


def tuning_of(device: Device) -> Tuning:
    return Tuning({"device": device.name, "platform": device.platform, "driver": device.driver})


def target_for(device: Device, precision: Precision = "fp32", threads: int = 0) -> Target:
    """With `threads`, a CPU keeps no more than that many busy."""
    schedule = os.environ.get("CLINFER_SCHEDULE") or ("gpu" if device.architecture.is_imitation else device.kind)
    if schedule not in ("cpu", "gpu"):
        raise InputError(f"CLINFER_SCHEDULE is {schedule!r}, but must be 'cpu' or 'gpu'")
    kind: Literal["cpu", "gpu"] = "cpu" if schedule == "cpu" else "gpu"
    target = Target(kind, device.limits, device.architecture, device.passes, precision, tuning_of(device).usable())
    allowed = min(threads or cores.count(), cores.count())
    if device.architecture.runs_on_cpu and target.is_cpu and allowed < target.limits.compute_units:
        return replace(target, limits=replace(target.limits, compute_units=allowed), is_confined=True)
    return target
