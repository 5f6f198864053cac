"""What is known of each maker's devices and of each driver, and which device is best."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyopencl as cl

from clinfer.runtime.target import Architecture

_POCL, _RUSTICL, _CLOVER = "Portable Computing Language", "rusticl", "Clover"


class Chip(NamedTuple):
    pattern: str  # for "platform / vendor / name / extensions"
    architecture: Architecture
    lanes: int = 64  # that multiply at once in a core
    cores: float = 1  # in each unit that the driver counts


_GPUS = (
    Chip("cl_nv_device_attribute_query", Architecture(1024, is_fitted=True), lanes=128),
    Chip(r"/ gfx1\d{3}", Architecture(1024), cores=2),  # RDNA, whose units ROCm counts in pairs
    Chip(r"/ gfx\d", Architecture(384)),  # GCN, which would have room for a single wave of larger tiles
    Chip(f"^{_RUSTICL} / Intel", Architecture(384), lanes=128),
    # Intel's own driver counts execution units, of which a core has 8 since Xe2, and had 16.
    Chip("/ Intel.*cl_intel_subgroup_2d_block_io", Architecture(384), lanes=128, cores=1 / 8),
    Chip("/ Intel", Architecture(384), lanes=128, cores=1 / 16),
    Chip("Mali", Architecture(256), lanes=32),
    Chip("Apple M|Adreno|/ FD", Architecture(256), lanes=128),
)
_CPUS = (
    Chip(rf"^(Intel\(R\) OpenCL|{_POCL}) /", Architecture(runs_on_cpu=True)),
    # It ends a work-item's loops after 65,535 turns in all, which the CPU's kernels often pass, and the GPU's seldom.
    Chip("llvmpipe", Architecture(is_imitation=True)),
)
_UNKNOWN = Chip("", Architecture())


def is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU or not device.type & cl.device_type.CPU)


def chip_of(device: cl.Device) -> Chip:
    described = " / ".join(x.strip() for x in (device.platform.name, device.vendor, device.name, device.extensions))
    return next((x for x in (_GPUS if is_gpu(device) else _CPUS) if re.search(x.pattern, described)), _UNKNOWN)


def cores_of(device: cl.Device) -> int:
    return max(1, round(device.max_compute_units * chip_of(device).cores))


def ranked(devices: Sequence[cl.Device]) -> list[cl.Device]:
    """GPUs first, and of those the ones with memory of their own. A maker's own driver goes before a second one."""
    served = {each.vendor_id for each in devices if is_gpu(each) and _driver_rank(each) == 0}

    def rank(device: cl.Device) -> tuple[bool, bool, int, int]:
        driver = _driver_rank(device) * (not is_gpu(device) or device.vendor_id in served)
        rate = cores_of(device) * chip_of(device).lanes * device.max_clock_frequency
        return not is_gpu(device), bool(device.host_unified_memory), driver, -rate

    return sorted(devices, key=rank)


def _driver_rank(device: cl.Device) -> int:
    """PoCL is slow to build programs. Mesa lacks a GPU's matrix instructions, and only imitates a GPU on a CPU."""
    return {_POCL: 1, _RUSTICL: 2, _CLOVER: 3}.get(device.platform.name, 0)
