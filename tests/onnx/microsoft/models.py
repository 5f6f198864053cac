"""Models of a few nodes, in which "ms." stands for the domain."""

import numpy as np
import onnx
import onnxruntime

import clinfer
from tests.cases import assert_close
from tests.models import check_against_onnxruntime, of_node


def model_of(nodes, feeds, outputs="y", **weights):
    model = of_node(nodes.replace("ms.", "com.microsoft."), feeds, **weights)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split()[1:])
    return model


def check(nodes, all_feeds, outputs="y", **weights):
    check_against_onnxruntime(model_of(nodes, all_feeds[0], outputs, **weights), *all_feeds)


def angles_of(case, pairs):
    angles = case.array([40, pairs])
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def step_of(case, length, capacity, totals):
    """Feeds for 4 heads of size 16, which share 2 heads of keys."""
    rows, total = len(totals), max(totals)
    feeds = {name: case.array([rows, length, size]) for name, size in [("q", 64), ("k", 32), ("v", 32), ("qkv", 128)]}
    feeds |= {name: case.array([rows, 2, capacity, 16]) for name in ("pk", "pv")}
    feeds |= {"p": case.generator.integers(0, 30, [rows, length]), "a": case.array([rows, 1, length, total])}
    return feeds | {"last": np.array(totals, np.int32) - 1, "total": np.array(total, np.int32)}


def grouped(attributes="", inputs="q, k, v, pk, pv, last, total"):
    return f"y, a1, a2 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>({inputs})"


def run(nodes, feeds, outputs="y", **weights):
    return clinfer.InferenceSession(model_of(nodes, feeds, outputs, **weights)).run(None, feeds)


def run_peer(nodes, feeds, outputs="y", **weights):
    return onnxruntime.InferenceSession(model_of(nodes, feeds, outputs, **weights).SerializeToString()).run(None, feeds)


def check_spelled_out(nodes, plain, feeds, outputs="y", **weights):
    """For an operator that onnxruntime has only on a GPU: it runs the `plain` nodes that this one stands for."""
    found, wanted = run(nodes, feeds, outputs, **weights), run_peer(plain, feeds, outputs, **weights)
    for pair in zip(found, wanted, strict=True):
        assert_close(*pair)
