"""DequantizePacked against ONNX's own decoder, and ImageDecoder beyond the conformance tests."""

import io

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from PIL import Image

import clinfer
from clinfer.frontends.onnx.operators.decoding import _FORMATS
from tests.cases import assert_close
from tests.models import of_node


@pytest.mark.parametrize("format", _FORMATS)
@pytest.mark.parametrize("is_weight", [False, True])
@pytest.mark.sampled
def test_each_packed_format(case, format, is_weight):
    kind = _FORMATS[format]
    blocks = case.generator.integers(0, 256, (6, kind.size), np.uint8)
    blocks[:, [*kind.halves[1::2], 3, -1]] &= 0xBB  # so that no scale is infinite
    blocks[:, 0] = blocks[:, 0] % 16 + 120 if kind.format.has_exponent else blocks[:, 0]
    nodes = f'w = DequantizePacked<format="{format}", shape=[3, {2 * kind.format.length}]>(b)'
    nodes += " t = Transpose(w) y = MatMul(x, t)"
    feeds, weights = {"x": case.array([1, 2 * kind.format.length])}, {}
    (weights if is_weight else feeds)["b"] = blocks.ravel()
    model = of_node(nodes, feeds, 29, **weights)
    assert_close(*(engine(model).run(None, feeds)[0] for engine in (clinfer.InferenceSession, ReferenceEvaluator)))


def decoded(data):
    feeds = {"x": np.frombuffer(data, np.uint8)}
    return clinfer.InferenceSession(of_node("y = ImageDecoder(x)", feeds, 20)).run(None, feeds)[0]


def test_a_deep_image_is_scaled_and_a_damaged_one_is_empty():
    Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF]])).save(file := io.BytesIO(), "PNG")
    assert decoded(file.getvalue())[0, :, 1].tolist() == [0, 128, 255]
    assert decoded(file.getvalue()[:30]).size == decoded(b"text").size == 0
