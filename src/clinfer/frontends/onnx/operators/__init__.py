"""The operators, a file for each family. Importing them fills the registry."""

import importlib
import pkgutil

from clinfer.frontends.onnx.registry import find

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["find"]
