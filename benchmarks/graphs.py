"""Graphs of any length, of the kinds that tempt a compiler to quadratic work; and random forests."""

from collections.abc import Callable

import numpy as np
import onnx.parser
from onnx import helper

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


def forest(trees: int, leaves: int, features: int) -> bytes:
    """Each tree grows by splitting one of its leaves at random."""
    generator, count = np.random.default_rng(0), 2 * leaves - 1
    children = np.zeros((trees, count), np.int64)
    for own in children:
        tips = [0]
        for first in range(1, count, 2):
            own[tips.pop(generator.integers(len(tips)))] = first
            tips += first, first + 1
    (tree_ids, node_ids), children = np.indices(children.shape).reshape(2, -1), children.ravel()
    is_leaf = children == 0
    attributes = {
        "nodes_treeids": tree_ids, "nodes_nodeids": node_ids, "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": generator.integers(features, size=is_leaf.size),
        "nodes_values": generator.standard_normal(is_leaf.size) / 2, "nodes_truenodeids": children,
        "nodes_falsenodeids": children + ~is_leaf, "target_treeids": tree_ids[is_leaf],
        "target_nodeids": node_ids[is_leaf], "target_ids": children[is_leaf],
        "target_weights": generator.standard_normal(trees * leaves),
    }  # fmt: skip
    lists = {name: each.tolist() for name, each in attributes.items()}
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **lists)
    x, y = (helper.make_tensor_value_info(name, 1, [None, size]) for name, size in (("x", features), ("y", 1)))
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "forest", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
