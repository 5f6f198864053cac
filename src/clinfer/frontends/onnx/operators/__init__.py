"""The operators, a file for each family. Importing them fills the registry."""

import importlib
import pkgutil

from clinfer.frontends.onnx.registry import find

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

__all__ = ["find"]
