"""The names at the top of the onnxruntime package."""

from clinfer.compat.binding import IOBinding
from clinfer.compat.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from clinfer.compat.session import InferenceSession, NodeArg, set_seed
from clinfer.compat.values import OrtValue
from clinfer.frontends.onnx.metadata import ModelMetadata
from clinfer.session import PROVIDER

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

__version__ = "1.32.0"  # the release whose behaviour this follows; programs compare it with the least that they need


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"clinfer, standing in for onnxruntime {__version__}"


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    """Always "CPU": a program that reads "GPU" goes on to ask for CUDA."""
    return "CPU"


def _nothing_to_do(*_: object, **__: object) -> None:
    """clinfer has no telemetry, none of onnxruntime's log, and no CUDA libraries to load."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _nothing_to_do
set_default_logger_severity = set_default_logger_verbosity = _nothing_to_do
