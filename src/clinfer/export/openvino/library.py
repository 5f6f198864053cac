"""OpenVINO itself, imported so that it reports nothing to its makers."""

import sys
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from clinfer.errors import Error
from clinfer.ir.dtypes import DType, computed_as

Node: TypeAlias = Any  # an operation with one result, or one result of an operation

_TELEMETRY = "openvino_telemetry"


def _import_quietly() -> Any:
    """Its converter sends an event as it is imported, unless the telemetry package cannot be imported."""
    before = {_TELEMETRY: sys.modules[_TELEMETRY]} if _TELEMETRY in sys.modules else {}
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    except ImportError as error:
        raise Error(f"exporting needs OpenVINO ({error}): pip install 'clinfer[openvino]'") from error
    finally:
        del sys.modules[_TELEMETRY]
        sys.modules.update(before)


ov = _import_quietly()
ops = ov.opset15


def literal(data: Any, dtype: DType | None = None) -> Node:
    return ov.op.Constant(np.array(data, None if dtype is None else computed_as(dtype), order="C", copy=None))


def integers(data: Any) -> Node:
    return literal(np.asarray(data, np.int64))


def convert(x: Node, dtype: DType) -> Node:
    return x if x.get_element_type() == ov.Type(dtype) else ops.convert(x, ov.Type(dtype))
