"""Builds graphs with ggml-python, and holds clinfer to what ggml's CPU code computes for them."""

import ctypes
import os
from functools import partial
from itertools import dropwhile
from unittest import mock

import numpy as np

import clinfer
from tests.cases import assert_close
from tests.export import running

# ggml-python and llama-cpp-python both make their ggml's symbols global, and then each would call into the other's.
with mock.patch("ctypes.RTLD_GLOBAL", getattr(os, "RTLD_DEEPBIND", os.RTLD_LOCAL)):
    import ggml

ENGINES = {
    "OpenCL": lambda graph, feeds: graph.run(feeds),
    "OpenVINO": lambda graph, feeds: running.run(running.compiled(graph.to_openvino()), feeds),
}
_TYPES = {np.dtype(f"{name[0].lower()}{int(name[1:]) // 8}"): name for name in ("F32", "F16", "I32", "I64")}


def type_number(name):
    return getattr(ggml, f"GGML_TYPE_{name}")


def shape_of(tensor):
    return tuple(dropwhile(lambda extent: extent == 1, tensor.contents.ne[::-1])) or (1,)


def array_of(tensor):
    """Its memory, through its strides."""
    raw, shape = tensor.contents, shape_of(tensor)
    dtype = next(dtype for dtype, name in _TYPES.items() if type_number(name) == raw.type)
    if 0 in shape:
        return np.empty(shape, dtype)
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(raw.data), dtype)
    strides = [ctypes.c_ssize_t(stride).value for stride in raw.nb[: len(shape)]]
    return np.lib.stride_tricks.as_strided(first, shape, strides[::-1])


class Builder:
    """`builder.add(a, b)` is `ggml_add(context, a, b)`."""

    def __init__(self, case):
        self.case, self.feeds = case, {}
        self.context = ggml.ggml_init(ggml.ggml_init_params(mem_size=1 << 25, mem_buffer=None, no_alloc=False))
        self.cgraph = ggml.ggml_new_graph(self.context)

    def __getattr__(self, name):
        return partial(getattr(ggml, f"ggml_{name}"), self.context)

    def empty(self, shape, kind="F32"):
        return self.new_tensor_4d(type_number(kind), *(*shape[::-1], 1, 1, 1)[:4])

    def leaf(self, array, kind=None):
        """A leaf that holds the array, which ggml converts if a type is named."""
        array = np.ascontiguousarray(array)
        tensor = self.empty(array.shape, kind or _TYPES[array.dtype])
        if kind is None:
            ctypes.memmove(tensor.contents.data, array.ctypes.data, array.nbytes)
        else:
            floats, length = array.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), array.shape[-1]
            number = type_number(kind)
            importance = (
                (ctypes.c_float * length)(*[1] * length) if ggml.ggml_quantize_requires_imatrix(number) else None
            )
            ggml.ggml_quantize_chunk(number, floats, tensor.contents.data, 0, array.size // length, length, importance)
        return tensor

    def fed(self, array, name=None):
        tensor, name = self.leaf(array), name or f"x{len(self.feeds)}"
        ggml.ggml_set_name(tensor, name.encode())
        ggml.ggml_set_input(tensor)
        self.feeds[name] = array.reshape(shape_of(tensor))
        return tensor

    def input(self, *shape, dtype=np.float32):
        return self.fed(self.case.array(shape, dtype))

    def weights(self, *shape, kind=None):
        return self.leaf(self.case.array(shape), kind)

    def indices(self, stop, *shape):
        return self.fed(self.case.generator.integers(0, stop, shape, np.int32))

    def view(self, parent, ne, nb, offset=0):
        """With any strides, even those that ggml's constructors cannot express or would abort on."""
        tensor = self.view_1d(parent, 0, 0)
        raw = tensor.contents
        raw.ne[:], raw.nb[:] = (*ne, 1, 1, 1)[:4], (*nb, 0, 0, 0)[:4]
        raw.view_offs, raw.data = raw.view_offs + offset, raw.data + offset
        return tensor

    def then(self, tensor):
        """Makes it the graph's next node."""
        ggml.ggml_build_forward_expand(self.cgraph, tensor)
        return tensor

    def load(self, *outputs):
        for output in outputs:
            ggml.ggml_set_output(self.then(output))
        return clinfer.ggml.load(self.cgraph, library=ggml.lib)

    def results(self, *outputs):
        """What each engine gives for the outputs, and what ggml gives."""
        graph = self.load(*outputs)
        ggml.ggml_graph_compute_with_ctx(self.context, self.cgraph, 1)
        nodes = [ggml.ggml_graph_node(self.cgraph, n) for n in range(ggml.ggml_graph_n_nodes(self.cgraph))]
        wanted = [array_of(node).copy() for node in nodes if node.contents.flags & ggml.GGML_TENSOR_FLAG_OUTPUT]
        assert len(wanted) == len(outputs)
        return {name: run(graph, self.feeds) for name, run in ENGINES.items()}, wanted

    def check(self, *outputs, compare=assert_close):
        found, wanted = self.results(*outputs)
        for engine, arrays in found.items():
            for number, (ours, theirs) in enumerate(zip(arrays, wanted, strict=True)):
                try:
                    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                    compare(ours, theirs)
                except AssertionError as failure:
                    failure.add_note(f"output {number}, on {engine}")
                    raise
        return wanted

    def check_exactly(self, *outputs):
        return self.check(*outputs, compare=np.testing.assert_array_equal)
