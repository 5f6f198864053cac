"""The ggml inside llama-cpp-python numbers its operators otherwise, and has forms of them that ggml-python lacks."""

import importlib
from ctypes import CFUNCTYPE, POINTER, c_bool, c_float, c_int, c_void_p

import numpy as np
import pytest

from tests.ggml import oracle
from tests.ggml.oracle import ggml

pytestmark = pytest.mark.slow

_TENSOR = POINTER(ggml.ggml_tensor)
_NEW_FUNCTIONS = {
    "ggml_swiglu_clamp": (c_void_p, _TENSOR, _TENSOR, c_float),
    "ggml_flash_attn_ext_rows": (c_void_p, *[_TENSOR] * 5, *[c_float] * 3),
    "ggml_rope_set_offset": (_TENSOR, c_int),
    "ggml_rope_set_truncate": (_TENSOR, c_bool),
}


class Rebound:
    """ggml-python's names, with the functions of another library."""

    def __init__(self, library):
        self.lib = library

    def __getattr__(self, name):
        if name in _NEW_FUNCTIONS:
            return CFUNCTYPE(_TENSOR, *_NEW_FUNCTIONS[name])((name, self.lib))
        own = getattr(ggml, name)
        return CFUNCTYPE(own.restype, *own.argtypes)((name, self.lib)) if hasattr(own, "argtypes") else own


@pytest.fixture
def g(case, monkeypatch):
    monkeypatch.setattr(oracle, "ggml", Rebound(importlib.import_module("llama_cpp.llama_cpp")._lib))
    builder = oracle.Builder(case)
    yield builder
    oracle.ggml.ggml_free(builder.context)


def test_swiglu_clamp(g):
    g.check(g.swiglu_clamp(g.input(3, 10), g.input(3, 10), 0.7))


def test_rope_from_an_offset_and_with_an_exact_ramp(g):
    y = g.rope_ext(g.input(5, 3, 24), g.indices(30, 5), None, 16, 2, 256, 1000, 0.25, 1, 1, 32, 1)
    g.check(oracle.ggml.ggml_rope_set_truncate(oracle.ggml.ggml_rope_set_offset(y, 6), False))


def test_attention_to_listed_rows(g):
    rows, mask = g.fed(np.int32([[6, 0, -1, 3], [1, 2, 5, -1]])), g.input(2, 1, 3, 4, dtype=np.float16)
    g.check(g.flash_attn_ext_rows(g.input(2, 4, 3, 16), g.input(2, 7, 16), g.input(2, 7, 8), mask, rows, 0.3, 0, 0))


def test_a_slot_without_an_expert(g):
    experts = g.fed(np.int32([[2, -1], [-1, 0]]))
    products = g.mul_mat_id(g.weights(3, 5, 8), g.input(2, 1, 8), experts)
    g.check(products, g.add_id(g.input(2, 2, 5), g.weights(3, 5), experts))
