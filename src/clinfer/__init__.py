"""clinfer runs neural networks on any OpenCL device."""

import importlib
from typing import TYPE_CHECKING

from clinfer import compat, ops
from clinfer.errors import Error
from clinfer.runtime.devices import devices
from clinfer.session import InferenceSession

__all__ = ["Error", "InferenceSession", "LanguageModel", "compat", "devices", "ggml", "onnx_backend", "ops"]

if TYPE_CHECKING:
    from clinfer import ggml, onnx_backend
    from clinfer.llm.model import LanguageModel
else:

    def __getattr__(name: str) -> object:
        if name in ("ggml", "onnx_backend"):  # few programs use them, and the onnx package is slow to import
            return importlib.import_module(f"clinfer.{name}")
        if name == "LanguageModel":
            return importlib.import_module("clinfer.llm.model").LanguageModel
        raise AttributeError(f"module 'clinfer' has no attribute {name!r}")
