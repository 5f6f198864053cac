"""The OpenCL runtime that the `cpu` extra installs."""

import ctypes
import os
import warnings
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path


def claim_tbb() -> None:
    """A process gets one TBB. OpenVINO's is too old for this runtime, whose own serves both, so that goes first."""
    if _library() and (tbb := _installed("tbb", "libtbb.so.12", "tbb12.dll")):
        with suppress(OSError):  # reported if the runtime is wanted
            ctypes.CDLL(str(tbb))


def announce() -> None:
    """Tells the OpenCL loader of it, since the .icd file beside it holds a wrong path."""
    if (library := _library()) and _loads(library):
        listed = os.environ.get("OCL_ICD_FILENAMES")
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(filter(None, [listed, str(library)])))


@cache
def _library() -> Path | None:
    return _installed("intel-opencl-rt", "libintelocl.so", "intelocl64.dll")


def _installed(package: str, *names: str) -> Path | None:
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()).resolve() for file in files if file.name in names), None)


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
