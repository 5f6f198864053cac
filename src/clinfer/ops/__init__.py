"""The engine's kernels on their own.

Each function takes NumPy or pyopencl arrays, and returns pyopencl arrays if it was given any. `device` is what
`InferenceSession` takes; for pyopencl arrays it is by default their own queue's.
"""

from clinfer.ops.convolution import conv, im2col
from clinfer.ops.layouts import quantize_rnn_weights, reorder, unreorder
from clinfer.ops.linear import matmul
from clinfer.ops.sorting import argsort, sort, topk

__all__ = ["argsort", "conv", "im2col", "matmul", "quantize_rnn_weights", "reorder", "sort", "topk", "unreorder"]
