"""The OpenCL functions that are called without pyopencl, from the very loader that it uses."""

import ctypes
import sys
from pathlib import Path

import pyopencl as cl


def path_of(module: Path, platform: str) -> str:
    """Windows does not look for a library's symbols in its dependencies, and the wheel has a loader of its own."""
    if platform != "win32":
        return str(module)
    return str(next((module.parents[1] / "pyopencl.libs").glob("[Oo]pen[Cc][Ll]*.dll"), "OpenCL.dll"))


library = ctypes.CDLL(path_of(Path(str(cl._cl.__file__)), sys.platform))
