from pathlib import Path

import pyopencl as cl
import pytest

from clinfer.runtime import devices, loader, probes, vendors
from tests.vendors.gpus import GPUS, described

AMD, INTEL = 0x1002, 0x8086


def listed(platform, name, units, clock, vendor_id, *, shares=False, kind=cl.device_type.GPU):
    vendor = {AMD: "AMD", INTEL: "Intel"}.get(vendor_id, "")
    others = {"vendor_id": vendor_id, "max_clock_frequency": clock, "host_unified_memory": shares}
    return described(platform, vendor, name, units, kind=kind, **others)


def test_the_order_of_devices(case):
    wanted = [
        listed("AMD Accelerated Parallel Processing", "gfx1030", 30, 2400, AMD),
        listed("Intel(R) OpenCL Graphics", "Intel(R) Arc(TM) A380 Graphics", 128, 2450, INTEL),
        listed("rusticl", "AMD Radeon RX 6800", 60, 2475, AMD),
        listed("Intel(R) OpenCL Graphics", "Intel(R) Iris(R) Xe Graphics", 96, 1300, INTEL, shares=True),
        listed("Intel(R) OpenCL", "Core i7", 4, 0, INTEL, shares=True, kind=cl.device_type.CPU),
        listed("Portable Computing Language", "cpu-Core i7", 4, 4000, INTEL, shares=True, kind=cl.device_type.CPU),
        listed("rusticl", "llvmpipe", 8, 300, 0, shares=True, kind=cl.device_type.CPU),
    ]
    assert vendors.ranked(case.sample(wanted, len(wanted))) == wanted
    assert vendors.ranked([wanted[1], wanted[2]])[0] is wanted[2]  # where it is that card's only driver
    assert [vendors.chip_of(each).architecture.runs_on_cpu for each in wanted[3:]] == [False, True, True, False]


@pytest.mark.parametrize(
    ("name", "cores"), {"gfx906": 60, "gfx1030": 60, "navi21": 60, "tgllp": 6, "dg2": 32, "bmg": 20}.items()
)
def test_units_are_cores_whatever_the_driver_counts(name, cores):
    assert vendors.cores_of(GPUS[name].device) == cores


class Integrated:
    """This machine's device, as a GPU with 16 MB set aside."""

    type, host_unified_memory, global_mem_size = cl.device_type.GPU, True, 2**24

    def __getattr__(self, name):
        return getattr(devices.choose(None)._device, name)


@pytest.mark.parametrize("is_mapped", [True, False])
def test_an_integrated_gpu_gets_more_than_its_carve_out_if_the_driver_gives_it(monkeypatch, is_mapped):
    monkeypatch.delenv("CLINFER_LIMITS", raising=False)
    monkeypatch.setattr(devices, "_host_memory", lambda: 2**33)
    if not is_mapped:
        monkeypatch.setattr(probes, "holds", lambda *_: False)
    device = devices.Device(Integrated())
    device._queue = devices.choose(None).queue
    assert device.limits.memory == (2**32 if is_mapped else 2**24)


def test_on_windows_the_loader_is_the_one_in_pyopencls_wheel(tmp_path):
    module = tmp_path / "pyopencl" / "_cl.cp312-win_amd64.pyd"
    assert loader.path_of(module, "win32") == "OpenCL.dll"  # as a build from source has it
    (tmp_path / "pyopencl.libs").mkdir()
    for name in "msvcp140-a4c2.dll", "opencl-9c0d.dll":
        (tmp_path / "pyopencl.libs" / name).touch()
    assert Path(loader.path_of(module, "win32")).name == "opencl-9c0d.dll"
