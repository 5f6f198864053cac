"""Finding the OpenCL drivers on this system, and saying what to install when there is none."""

import os
import platform
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import pyopencl as cl


@cache
def platforms() -> list[cl.Platform]:
    # The loader reads these once, at the first OpenCL call.
    os.environ.setdefault("RUSTICL_ENABLE", "iris,radeonsi,panfrost,freedreno,asahi")
    # PoCL would compile each kernel once for our cache and again at its first launch, for the same work-group size.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    if library := _pip_runtime():
        listed = os.environ.get("OCL_ICD_FILENAMES")
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(filter(None, [listed, str(library)])))
    try:
        return cl.get_platforms()
    except cl.Error:
        return []


def _pip_runtime() -> Path | None:
    """The library that the `cpu` extra installs. The .icd file beside it holds a wrong path."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    found = (Path(file.locate()).resolve() for file in files if file.name in ("libintelocl.so", "intelocl64.dll"))
    return next(found, None)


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
