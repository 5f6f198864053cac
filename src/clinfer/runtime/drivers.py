"""Finding the OpenCL drivers on this system, and saying what to install when there is none."""

import os
import platform
import sys
from contextlib import suppress
from functools import cache

import pyopencl as cl

from clinfer.errors import DeviceError
from clinfer.runtime import pip_runtime

_users: set[int] = set()  # the process that has called a driver, which a forked child inherits


def note_use() -> None:
    require_own_process()
    _users.add(os.getpid())


def are_untouched() -> bool:
    """Whether a fork would still leave the child able to use OpenCL."""
    return hasattr(os, "fork") and not _users


def require_own_process() -> None:
    """A forked child has none of the driver's threads, and would wait for them for ever."""
    if _users and os.getpid() not in _users:
        raise DeviceError(
            "OpenCL cannot be used after a fork: start workers with multiprocessing.get_context('spawn'), "
            "or before the first run"
        )


@cache
def platforms() -> list[cl.Platform]:
    note_use()
    # The loader reads these once, at the first OpenCL call.
    os.environ.setdefault("RUSTICL_ENABLE", "iris,radeonsi,panfrost,freedreno,asahi")
    # PoCL would compile each kernel once for our cache and again at its first launch, for the same work-group size.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    own, listed = pip_runtime.announce(), []
    with suppress(cl.Error):  # there are none
        listed = cl.get_platforms()
    return [*listed, cl.Platform.from_int_ptr(own)] if own and own not in [x.int_ptr for x in listed] else listed


def installation_advice() -> str:
    if sys.platform == "darwin":
        return "macOS ships OpenCL for its GPUs; in a virtual machine, try `brew install pocl`."
    cpu = ["`pip install 'clinfer[cpu]'`"] if platform.machine().lower() in ("x86_64", "amd64") else []
    if sys.platform == "win32":
        return "For a GPU, install its maker's graphics driver." + "".join(f" For the CPU, {each}." for each in cpu)
    gpu, pocl = _linux_packages()
    return f"For a GPU, {gpu}. For the CPU, {' or '.join([*cpu, pocl])}."


def _linux_packages() -> tuple[str, str]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        release = {}
    family = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    for name, install, intel, mesa, pocl in (
        ("debian", "apt install", "intel-opencl-icd", "mesa-opencl-icd", "pocl-opencl-icd"),
        ("fedora", "dnf install", "intel-compute-runtime", "mesa-libOpenCL", "pocl"),
        ("arch", "pacman -S", "intel-compute-runtime", "opencl-mesa", "pocl"),
    ):
        if name in family:
            gpu = f"`{install} {intel}` (Intel), `{install} {mesa}` (AMD, Mali, Adreno) or NVIDIA's driver"
            return gpu, f"`{install} {pocl}`"
    return "install its maker's OpenCL driver or Mesa's Rusticl", "your distribution's PoCL package"
