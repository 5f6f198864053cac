"""Puts the stand-in where `import onnxruntime` finds it."""

import logging
import multiprocessing.spawn
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from clinfer.compat import api, exceptions

_CONTENTS = {
    "onnxruntime": [api],
    "onnxruntime.capi": [],
    "onnxruntime.capi._pybind_state": [api, exceptions],
    "onnxruntime.capi.onnxruntime_inference_collection": [api],
    "onnxruntime.capi.onnxruntime_pybind11_state": [api, exceptions],
}


def install() -> None:
    present = sys.modules.get("onnxruntime")
    if getattr(present, "InferenceSession", None) is api.InferenceSession:
        return
    if present is not None:
        logging.getLogger("clinfer").warning("clinfer: onnxruntime is already imported; modules that have it keep it")
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    for name, sources in _CONTENTS.items():
        sys.modules[name] = _module(name, sources)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, sys.modules[name])
    _pass_on_to_workers()


def _module(name: str, sources: list[ModuleType]) -> ModuleType:
    # A package with nowhere to search, so that no part of the real one is ever loaded into it.
    module = module_from_spec(ModuleSpec(name, None, origin=api.__file__, is_package=True))
    module.__file__ = api.__file__
    vars(module).update((member, getattr(source, member)) for source in sources for member in source.__all__)
    return module


class _InstallsWhenUnpickled:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return install, ()


def _pass_on_to_workers() -> None:
    """A spawned worker would quietly use the real one. It unpickles this data before it imports the program."""
    original = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: original(name) | {"clinfer": _InstallsWhenUnpickled()}
