"""Private copies of Debian, with the vendors' compilers and Mesa's drivers."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
FOLDER = PROJECT / ".cache" / "vendors"
LIBRARIES = "usr/lib/x86_64-linux-gnu"

_FOR_PYTHON = "coreutils libssl3t64 libffi8 libsqlite3-0 libbz2-1.0 liblzma5 libuuid1 libcrypt1"
_PACKAGES = {
    "stable": "trixie clang-19 rocm-device-libs-17",
    "compilers": "sid clang-21 lld-21 rocm-device-libs-21 intel-ocloc intel-opencl-icd coreutils",
    "mesa": f"trixie-backports mesa-opencl-icd mesa-drm-shim {_FOR_PYTHON}",  # Mesa 26.2 cannot build sin()
}


def installed(name):
    if not (FOLDER / name / "installed").exists():
        subprocess.run([HERE / "install.sh", FOLDER / name, *_PACKAGES[name].split()], check=True)
    return FOLDER / name


def inside(name, *command):
    """The command line for it, which may start with variables."""
    folders = PROJECT, sys.prefix, sys.base_prefix, Path.home() / ".cache"
    return [HERE / "inside.sh", installed(name), ":".join(str(x) for x in folders if Path(x).exists()), *command]


def beside(name, program):
    """The same for a program that needs only its libraries, and so no right to make a namespace."""
    root = installed(name)
    return [root / LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", root / LIBRARIES, program]
