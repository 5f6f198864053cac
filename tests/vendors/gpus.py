"""GPUs as their drivers describe them, and the capabilities whose probes they would pass."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import get_args

import pyopencl as cl

from clinfer.codegen.multiply import Use, trial_key
from clinfer.runtime import vendors
from clinfer.runtime.target import Limits, Target


def described(platform, vendor, name, units, extensions="", kind=cl.device_type.GPU, **others):
    """As pyopencl would."""
    known = {"vendor": vendor, "name": name, "max_compute_units": units, "extensions": extensions, "type": kind}
    return SimpleNamespace(platform=SimpleNamespace(name=platform), **known, **others)


@dataclass(frozen=True)
class Gpu:
    compiler: str
    device: SimpleNamespace
    capabilities: tuple[str, ...]
    unit: str | None = None
    local_memory: int = 2**16
    most_spills: int = 0  # in the compiler's own measure

    def target(self, precision):
        """As if its matrix unit had won all trials, unless the precision is fp32."""
        limits = Limits(vendors.cores_of(self.device), 256, self.local_memory, 2**34, 2**31 - 1, 1, False)
        names = {*self.capabilities, self.unit, "cl_khr_fp16"}
        won = {trial_key(use): {self.unit: 0.5} for use in get_args(Use) if precision != "fp32"}
        architecture = vendors.chip_of(self.device).architecture
        return Target("gpu", limits, architecture, lambda probe: probe.name in names, precision, won)


def _rocm(name, units, dot, unit=None):
    device = described("AMD Accelerated Parallel Processing", "Advanced Micro Devices, Inc.", name, units)
    return Gpu("clang", device, ("ds_bpermute", dot), unit)


def _intel(units, unit=None, extensions="", local_memory=2**16):
    device = described("Intel(R) OpenCL Graphics", "Intel(R) Corporation", "Intel(R) Graphics", units, extensions)
    return Gpu("ocloc", device, ("intel_sub_group_shuffle_xor", "dot_4x8packed"), unit, local_memory)


def _mesa(vendor, name, units, *capabilities, **others):
    return Gpu("mesa", described("rusticl", vendor, name, units), ("dot_4x8packed", *capabilities), **others)


GPUS = {
    "gfx906": _rocm("gfx906:sramecc+:xnack-", 60, "sdot4"),
    "gfx1030": _rocm("gfx1030", 30, "sdot4"),
    "gfx1100": _rocm("gfx1100", 48, "sudot4", "WMMA of RDNA 3"),
    "gfx1201": _rocm("gfx1201", 32, "sudot4", "WMMA of RDNA 4"),
    "tgllp": _intel(96),
    "dg2": _intel(512, "dpas of 8 lanes"),
    "bmg": _intel(160, "dpas of 16 lanes", "cl_intel_subgroup_2d_block_io", 2**17),
    "navi21": _mesa("AMD", "AMD Radeon RX 6800 (radeonsi, navi21, ACO)", 60, "sub_group_shuffle_xor"),
    "a740": _mesa("Qualcomm", "FD740", 6, local_memory=2**15),
    "m1": _mesa("Apple", "Apple M1 (G13G A0)", 8, "sub_group_shuffle_xor", local_memory=2**15, most_spills=20),
}
