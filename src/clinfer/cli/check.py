"""Comparing results with onnxruntime's, for `clinfer run --check`."""

import math
from collections.abc import Mapping

import numpy as np

from clinfer.errors import Error
from clinfer.frontends.onnx.files import locate
from clinfer.ir.dtypes import Array

TOLERANCE = 1e-3


def against_onnxruntime(model: str, feeds: Mapping[str, Array], results: Mapping[str, Array]) -> dict[str, float]:
    try:
        import onnxruntime
    except ImportError as failure:
        raise Error("--check needs onnxruntime: pip install onnxruntime") from failure
    onnxruntime.set_default_logger_severity(4)
    try:
        peer = onnxruntime.InferenceSession(locate(model), providers=["CPUExecutionProvider"])
        expected = peer.run(
            list(results), {name: array.astype(array.dtype.newbyteorder("=")) for name, array in feeds.items()}
        )
    except Exception as failure:  # its errors share no narrower base
        raise Error(f"onnxruntime cannot run the model: {failure}") from failure
    return {name: relative_error(results[name], wanted) for name, wanted in zip(results, expected, strict=True)}


def relative_error(found: Array, wanted: Array) -> float:
    """The L2 norm of the difference over that of `wanted`. NaNs and infinities have to be in the same places."""
    is_finite = np.isfinite(wanted)
    if found.shape != wanted.shape or not np.array_equal(found[~is_finite], wanted[~is_finite], equal_nan=True):
        return math.inf
    found, wanted = found[is_finite].astype(np.float64), wanted[is_finite].astype(np.float64)
    floor = 1e-3 * math.sqrt(max(wanted.size, 1))  # an output of nearly all zeros is judged by its absolute error
    return float(np.linalg.norm(found - wanted) / max(float(np.linalg.norm(wanted)), floor))
