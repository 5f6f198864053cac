import os
import subprocess
import sys

import pytest

import clinfer
from clinfer.runtime import devices, drivers, probes


def test_each_device_is_listed_once_and_can_be_chosen():
    listed = clinfer.devices()
    assert [device.index for device in listed] == list(range(len(listed))) != []
    for device in listed:
        assert devices.choose(device.index) is devices.choose(str(device.index)) is device
        assert devices.choose(device.kind).kind == device.kind
        assert device.name in devices.choose(device.name.upper()).name
        assert device.limits.compute_units > 0


def test_the_environment_chooses_when_the_caller_does_not(monkeypatch):
    last = clinfer.devices()[-1]
    monkeypatch.setenv("CLINFER_DEVICE", str(last.index))
    assert devices.choose(None) is last and devices.choose(0).index == 0


@pytest.mark.parametrize("wanted", ["no such chip", 17, -1])
def test_an_unknown_device_is_an_error_that_lists_the_known(wanted):
    with pytest.raises(clinfer.Error, match=f"matches '{wanted}'. The devices are 0: "):
        devices.choose(wanted)


@pytest.mark.parametrize(
    ("trial", "reason"), [("not C", "could not build"), ("kernel void trial(global float *x) {}", "wrong result")]
)
def test_a_device_that_fails_its_trial_is_rejected_with_the_reason(monkeypatch, trial, reason):
    untried = devices.Device(clinfer.devices()[0]._device)
    monkeypatch.setattr(probes, "_TRIAL", trial)
    monkeypatch.setattr(devices, "candidates", lambda: [untried])
    assert clinfer.devices() == []
    with pytest.raises(clinfer.Error, match=f"was rejected: .*{reason}"):
        devices.choose(None)


def test_a_device_that_does_not_open_is_rejected(monkeypatch):
    unopened = devices.Device(clinfer.devices()[0]._device)
    monkeypatch.setattr(devices.cl, "Context", lambda _: devices.cl.Buffer(clinfer.devices()[0].queue.context, 1, 0))
    assert "INVALID_BUFFER_SIZE" in devices.rejection(unopened)


@pytest.mark.parametrize(("system", "advice"), [("debian", "apt install pocl-opencl-icd"), ("arch", "pacman -S pocl")])
def test_with_no_device_the_error_says_what_to_install(monkeypatch, system, advice):
    monkeypatch.setattr(devices, "candidates", list)
    monkeypatch.setattr(drivers.sys, "platform", "linux")
    monkeypatch.setattr(drivers.platform, "freedesktop_os_release", lambda: {"ID": "derived", "ID_LIKE": system})
    with pytest.raises(clinfer.Error, match=advice):
        devices.choose(None)


def test_importing_touches_no_driver():
    code = """
import sys, clinfer
assert not {"numpy", "pyopencl"} & set(sys.modules)
from clinfer import *
print(clinfer.runtime.drivers.platforms.cache_info().misses)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0\n"


@pytest.mark.parametrize(
    "first",
    [
        "sys.modules['openvino_telemetry'] = None; import openvino",
        "with contextlib.suppress(pyopencl.Error): pyopencl.get_platforms()",
    ],
)
def test_the_cpu_extra_survives_what_was_imported_first(tmp_path, first):
    code = f"import contextlib, sys, pyopencl\n{first}\nimport clinfer; print(clinfer.ops.sort([2.0, 1.0]))"
    settings = {name: x for name, x in os.environ.items() if name not in ("OCL_ICD_FILENAMES", "CLINFER_DEVICE")}
    settings["OCL_ICD_VENDORS"] = str(tmp_path)  # so that there is no other driver
    assert "[1. 2.]" in subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True, env=settings)
