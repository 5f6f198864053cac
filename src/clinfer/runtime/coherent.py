"""Tensors in fine-grained SVM, which the host reads and writes between launches with no command in the queue."""

from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clinfer.ir.dtypes import Array
from clinfer.runtime.sharing import WIDEST_VECTOR
from clinfer.runtime.workspace import Tensor, Workspace


class Coherent(NamedTuple):
    """One memory, for kernels and for the host. Freeing it does not wait for the device, so its owner must."""

    tensor: Tensor
    array: Array


def like(other: Array | Tensor, workspace: Workspace) -> Coherent:
    shape, dtype = other.shape, other.dtype
    if not (size := other.size * dtype.itemsize):
        return Coherent(Tensor(None, shape, dtype), np.empty(shape, dtype))
    memory = cl.fsvm_empty(workspace.queue.context, size, np.dtype(np.uint8), alignment=WIDEST_VECTOR)
    return Coherent(Tensor(cl.SVM(memory), shape, dtype), memory.view(dtype).reshape(shape))
