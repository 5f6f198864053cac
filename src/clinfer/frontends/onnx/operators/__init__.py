"""The operators, a file for each family. Importing them fills the registry."""

from clinfer.frontends.onnx.operators import (
    activations,
    arithmetic,
    indexing,
    linear,
    norms,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
    windows,
)
from clinfer.frontends.onnx.registry import find

__all__ = [
    "activations",
    "arithmetic",
    "find",
    "indexing",
    "linear",
    "norms",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
    "windows",
]
