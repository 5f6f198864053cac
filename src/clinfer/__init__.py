"""clinfer runs neural networks on any OpenCL device."""

import importlib
from typing import TYPE_CHECKING

from clinfer.errors import Error
from clinfer.runtime.pip_runtime import claim_tbb as _claim_tbb

__all__ = ["Error", "InferenceSession", "LanguageModel", "compat", "devices", "ggml", "onnx_backend", "ops", "server"]

_claim_tbb()

if TYPE_CHECKING:
    from clinfer import compat, ggml, onnx_backend, ops, server
    from clinfer.llm.model import LanguageModel
    from clinfer.runtime.devices import devices
    from clinfer.session import InferenceSession
else:
    _HOMES = {"InferenceSession": "session", "LanguageModel": "llm.model", "devices": "runtime.devices"}

    def __getattr__(name: str) -> object:
        """Each part is imported when it is first used."""
        if name not in __all__:
            raise AttributeError(f"module 'clinfer' has no attribute {name!r}")
        module = importlib.import_module(f"clinfer.{_HOMES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
