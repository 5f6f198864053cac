"""Puts the stand-in where `import onnxruntime` finds it. The real package, if there is one, still lends its tools."""

import logging
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib import abc, metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from clinfer.compat import api, exceptions, type_helper

_SITE = str(Path(__file__).with_name("site"))  # what other processes find first
_METADATA = str(Path(_SITE, "metadata"))
_HELPER = "onnxruntime.transformers.io_binding_helper"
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
    if hasattr(present, "InferenceSession"):
        logging.getLogger("clinfer").warning("clinfer: onnxruntime is already imported; modules that have it keep it")
    native = sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state")  # which cannot be loaded twice
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    for name, sources in _CONTENTS.items():
        _add(name, sources)
    real = PathFinder.find_spec("onnxruntime", [each for each in sys.path if each != _SITE])
    if real and real.origin:
        _lend_tools(Path(real.origin).parent, native)
    else:
        sys.modules["onnxruntime"].__path__ = [str(Path(_SITE, "onnxruntime"))]
        _add("onnxruntime.transformers", [])
        _add(_HELPER, [type_helper])
        _pass_on_to_subprocesses(_METADATA)
    sys.meta_path.append(_Distribution())
    _pass_on_to_subprocesses(_SITE)


def _add(name: str, sources: list[ModuleType]) -> None:
    # A package with nowhere to search, so that no part of the real one is loaded into it by chance.
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, origin=api.__file__, is_package=True))
    module.__file__ = api.__file__
    vars(module).update((member, getattr(source, member)) for source in sources for member in source.__all__)
    if parent := name.rpartition(".")[0]:
        setattr(sys.modules[parent], name.rpartition(".")[2], module)


def _lend_tools(folder: Path, native: ModuleType | None) -> None:
    """Its quantisers pack weights in its own library, which is loaded only for them."""
    sys.modules["onnxruntime"].__path__ = [str(folder)]
    library = cache(lambda: native or _loaded("onnxruntime_pybind11_state", folder / "capi"))
    _fall_back(sys.modules["onnxruntime.capi._pybind_state"], library, ("quantize_", "get_shape_inference"))
    sys.meta_path.insert(0, _Helper(folder / "transformers"))


class _Helper(abc.MetaPathFinder, abc.Loader):
    """Our TypeHelper, among the real module's other names."""

    def __init__(self, folder: Path) -> None:
        self._real = cache(lambda: _loaded("io_binding_helper", folder))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _HELPER else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["TypeHelper"] = type_helper.TypeHelper
        _fall_back(module, self._real, ("IOBindingHelper", "CudaSession", "GpuBinding", "ShapeDict"))


def _fall_back(module: ModuleType, other: Callable[[], ModuleType], prefixes: tuple[str, ...]) -> None:
    def find(name: str) -> Any:
        if not name.startswith(prefixes):
            raise AttributeError(f"clinfer's stand-in for {module.__name__} has no {name!r}")
        return getattr(other(), name)

    vars(module)["__getattr__"] = find


def _loaded(name: str, folder: Path) -> ModuleType:
    spec = PathFinder.find_spec(name, [str(folder)])
    if not spec or not spec.loader:
        raise ImportError(f"the installed onnxruntime has no {name}")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


class _Distribution(metadata.DistributionFinder):
    """Libraries ask for the package's version before they import it. Being last, this gives way to the real one."""

    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterable[metadata.Distribution]:
        is_sought = getattr(context, "name", None) == "onnxruntime"
        return [metadata.PathDistribution(Path(_METADATA, "onnxruntime.dist-info"))] if is_sought else []


def _pass_on_to_subprocesses(*folders: str) -> None:
    """They would quietly use the real one. Workers of multiprocessing and joblib take over `sys.path` instead."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*folders, *inherited]))
    sys.path[:0] = [each for each in folders if each not in sys.path]
