"""The OpenCL runtime that the `cpu` extra installs."""

import ctypes
import os
import sys
import warnings
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from clinfer.runtime.linking import load_together


def claim_tbb() -> None:
    """OpenVINO's TBB is too old for this runtime, whose own serves both. If that goes first, they share threads."""
    if _library() and (tbb := _tbb()):
        with suppress(OSError):  # reported if the runtime is wanted
            ctypes.CDLL(str(tbb))


def announce() -> int | None:
    """Tells the OpenCL loader of it, since the .icd file beside it holds a wrong path.

    Returns the handle of its platform, which a loader that has already been called will never list.
    """
    if not (path := _library()) or not (library := _load(path)):
        return None
    listed = os.environ.get("OCL_ICD_FILENAMES")
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(filter(None, [listed, str(path)])))
    find, platform = library.clGetExtensionFunctionAddress, ctypes.c_void_p()
    find.restype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    find(b"clIcdGetPlatformIDsKHR")(1, ctypes.byref(platform), None)
    return platform.value


@cache
def _library() -> Path | None:
    return _installed("intel-opencl-rt", "libintelocl.so", "intelocl64.dll")


def _tbb() -> Path | None:
    return _installed("tbb", "libtbb.so.12", "tbb12.dll")


def _installed(package: str, *names: str) -> Path | None:
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()).resolve() for file in files if file.name in names), None)


def _load(path: Path) -> ctypes.CDLL | None:
    """The OpenCL loader would pass over a library that fails, without a word."""
    try:
        if sys.platform == "linux" and (tbb := _tbb()):
            with suppress(OSError):  # the next line says why
                load_together(tbb, path)  # in case another package has loaded an older TBB
        return ctypes.CDLL(str(path))
    except OSError as error:
        warnings.warn(f"the cpu extra's runtime does not load ({error})", stacklevel=2)
        return None
