"""clinfer runs neural networks on any OpenCL device."""

import importlib
from typing import TYPE_CHECKING

from clinfer import compat, ops
from clinfer.errors import Error
from clinfer.runtime.devices import devices
from clinfer.session import InferenceSession

__all__ = ["Error", "InferenceSession", "compat", "devices", "ggml", "onnx_backend", "ops"]

if TYPE_CHECKING:
    from clinfer import ggml, onnx_backend
else:

    def __getattr__(name: str) -> object:
        if name in ("ggml", "onnx_backend"):  # few programs use them, and the onnx package is slow to import
            return importlib.import_module(f"clinfer.{name}")
        raise AttributeError(f"module 'clinfer' has no attribute {name!r}")
