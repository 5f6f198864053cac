"""clinfer runs neural networks on any OpenCL device."""

import importlib
from typing import TYPE_CHECKING

from clinfer import compat, ops
from clinfer.errors import Error
from clinfer.runtime.devices import devices
from clinfer.session import InferenceSession

__all__ = ["Error", "InferenceSession", "LanguageModel", "compat", "devices", "onnx_backend", "ops"]

if TYPE_CHECKING:
    from clinfer import onnx_backend
    from clinfer.llm.model import LanguageModel
else:

    def __getattr__(name: str) -> object:
        if name == "onnx_backend":  # it needs the onnx package, which is slow to import
            return importlib.import_module("clinfer.onnx_backend")
        if name == "LanguageModel":
            return importlib.import_module("clinfer.llm.model").LanguageModel
        raise AttributeError(f"module 'clinfer' has no attribute {name!r}")
