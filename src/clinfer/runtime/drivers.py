"""Finding the OpenCL drivers on this system, and saying what to install when there is none."""

import ctypes
import os
import platform
import sys
import warnings
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import pyopencl as cl


def _installed(package: str, *names: str) -> Path | None:
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()).resolve() for file in files if file.name in names), None)


# What the `cpu` extra installs. The .icd file beside it holds a wrong path.
_PIP_RUNTIME = _installed("intel-opencl-rt", "libintelocl.so", "intelocl64.dll")

# A process gets one TBB. OpenVINO's is too old for that runtime, while the runtime's serves both, so it goes first.
if _PIP_RUNTIME and (_tbb := _installed("tbb", "libtbb.so.12", "tbb12.dll")):
    with suppress(OSError):  # reported if the runtime is wanted
        ctypes.CDLL(str(_tbb))


@cache
def platforms() -> list[cl.Platform]:
    # The loader reads these once, at the first OpenCL call.
    os.environ.setdefault("RUSTICL_ENABLE", "iris,radeonsi,panfrost,freedreno,asahi")
    # PoCL would compile each kernel once for our cache and again at its first launch, for the same work-group size.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    if _PIP_RUNTIME and _loads(_PIP_RUNTIME):
        listed = os.environ.get("OCL_ICD_FILENAMES")
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(filter(None, [listed, str(_PIP_RUNTIME)])))
    try:
        return cl.get_platforms()
    except cl.Error:
        return []


def _loads(library: Path) -> bool:
    """The OpenCL loader would pass over a library that fails, without a word."""
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        message = f"the cpu extra's runtime does not load ({error})."
        if "3tbb" in str(error):  # the mangled name of a symbol that is missing
            message += " Another package loaded an older TBB, as openvino does: import clinfer before it."
        warnings.warn(message, stacklevel=2)
        return False
    return True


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
