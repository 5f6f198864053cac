"""Graphs of any length, of the kinds that tempt a compiler to quadratic work."""

from collections.abc import Callable

import numpy as np
import onnx.parser

# Each gives the nodes from t{n} to t{n + 1}.
BLOCKS: dict[str, Callable[[int], str]] = {
    "pointwise": lambda n: f"a{n} = Tanh(t{n}) t{n + 1} = Add(a{n}, t{n})",
    "layers": lambda n: f"a{n} = MatMul(t{n}, w) b{n} = Softmax(a{n}) c{n} = Relu(b{n}) t{n + 1} = Add(c{n}, t{n})",
    "views": lambda n: f"a{n} = Transpose(t{n}) s{n} = Shape(t{n}) t{n + 1} = Reshape(a{n}, s{n})",
    "branches": lambda n: f"a{n} = MatMul(t0, w) b{n} = Mul(a{n}, t{n}) t{n + 1} = Max(b{n}, t0)",
    "segments": lambda n: (
        f"s{n} = SequenceConstruct(t{n}) a{n} = ConcatFromSequence<axis=0>(s{n}) t{n + 1} = Neg(a{n})"
    ),
}


def repeated(block: str, count: int) -> onnx.ModelProto:
    nodes = " ".join(map(BLOCKS[block], range(count)))
    header = f'<ir_version: 9, opset_import: ["" : 19]> m (float[N, 8] t0) => (float[N, 8] t{count})'
    model = onnx.parser.parse_model(f"{header} {{ {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, k=1, dtype=np.float32) - 0.1, "w"))
    return model
