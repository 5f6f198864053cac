"""`clinfer exec`"""

import os
import pkgutil
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Annotated

import typer

from clinfer import compat
from clinfer.cli.options import DeviceName
from clinfer.cli.terminal import printable

_UNREADABLE_SCRIPT = 2  # python's exit status
_EXECUTABLES = b"#!", b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"  # how they start


def execute(
    program: Annotated[
        str, typer.Argument(help="A script, a command on PATH, or with -m a module.", show_default=False)
    ],
    arguments: Annotated[list[str] | None, typer.Argument(help="The program's own.", show_default=False)] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as python -m does.")] = False,
    device: DeviceName = None,
) -> None:
    """Run a Python program that is written for onnxruntime, with clinfer in its place."""
    if device is not None:
        os.environ["CLINFER_DEVICE"] = device
    if not is_module and not Path(program).exists():
        program = shutil.which(program) or program
    sys.argv = [program, *(arguments or ())]
    if not sys.flags.safe_path:
        del sys.path[0]  # the folder that Python added for clinfer's own sake
    compat.install()
    try:
        (_run_module if is_module else _run_script)(program)
    except Exception as failure:  # the program's failure, even if clinfer raised it, so it gets its traceback
        traceback = _from_the_program(failure.__traceback__)
        if traceback is None and isinstance(failure, ImportError):
            sys.exit(f"clinfer: {printable(str(failure))}")
        sys.excepthook(type(failure), failure.with_traceback(traceback), traceback)
        sys.exit(1)


def _run_module(name: str) -> None:
    _search_first(Path.cwd())
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(name: str) -> None:
    if pkgutil.get_importer(name) is not None:  # a folder or a zip file, with a __main__.py
        runpy.run_path(name, run_name="__main__")
        return
    path = Path(name).absolute()
    try:
        source = path.read_bytes()
    except OSError as failure:
        print(f"clinfer: cannot read '{printable(name)}': {failure.strerror}", file=sys.stderr)
        sys.exit(_UNREADABLE_SCRIPT)
    if not _is_for_this_python(path, source):
        if os.name == "posix":
            os.execv(path, sys.argv)  # so that a server gets its own signals
        sys.exit(subprocess.call([path, *sys.argv[1:]]))
    _search_first(path.resolve().parent)
    # runpy would leave __file__ relative, and take the module away before its threads and exit handlers are done.
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))


def _is_for_this_python(path: Path, source: bytes) -> bool:
    """Any other executable is run as it is, and the Pythons that it starts get the stand-in."""
    return path.suffix in (".py", ".pyw") or not os.access(path, os.X_OK) or not source.startswith(_EXECUTABLES)


def _search_first(folder: Path) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, str(folder))


def _from_the_program(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback
