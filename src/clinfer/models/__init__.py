"""The families of language models, a file for each. They know nothing of files, caches or devices."""

import importlib
import pkgutil

from clinfer.models.family import FAMILIES

for _module in pkgutil.iter_modules(__path__):  # a family registers itself
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["FAMILIES"]
