"""Small ONNX models for tests."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import clinfer
from tests.cases import assert_close


def parse(signature, body, opset=19, **weights):
    """A model from ONNX's text syntax, such as parse("(float[N] x) => (float[N] y)", "y = Relu(x)")."""
    opsets = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> m {signature} {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def of_node(node, feeds, opset=19, **weights):
    """A model of one or more nodes whose inputs take any sizes, and whose output is `y`."""
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        for name, array in feeds.items()
    ]
    model = parse("(float x) => (float y)", node, opset, **weights)
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.graph.output[0].ClearField("type")
    return model


def check_against_onnxruntime(model, *all_feeds, session=None):
    onnxruntime.set_default_logger_severity(3)
    session = session or clinfer.InferenceSession(model)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    for feeds in all_feeds:
        for found, wanted in zip(session.run(None, feeds), peer.run(None, feeds), strict=True):
            assert found.dtype == wanted.dtype
            assert_close(found, wanted)
    return session
