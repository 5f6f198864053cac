"""Comparing results with onnxruntime's, for `clinfer run --check`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clinfer.cli.arrays import Result, tensors_in
from clinfer.errors import Error
from clinfer.frontends.onnx import files
from clinfer.frontends.sources import locate
from clinfer.ir.dtypes import Array
from clinfer.session import InferenceSession

TOLERANCE = 1e-3
REDUCED_TOLERANCE = 1e-2  # for tf32 and fp16


def against_onnxruntime(model: str, feeds: Mapping[str, Array], results: Mapping[str, Result]) -> dict[str, float]:
    expected = _run_onnxruntime(model, feeds, list(results)) if results else []
    return {name: _error_of(results[name], wanted) for name, wanted in zip(results, expected, strict=True)}


def first_departure(
    model: str, session: InferenceSession, feeds: Mapping[str, Array], name: str, tolerance: float
) -> str:
    """Says where a tensor that differs starts to, by comparing every tensor that leads to it."""
    nodes = _nodes_behind(files.read(model).proto.graph, name)
    if not nodes:
        return "no node computes it"
    try:
        computed = zip(nodes, session.run(list(nodes), feeds), strict=True)
        errors = against_onnxruntime(model, feeds, {tensor: found for tensor, found in computed if _is_plain(found)})
    except Error as failure:
        return f"its nodes cannot be compared one by one: {failure}"
    for tensor, error in errors.items():
        if not error <= tolerance:
            node = nodes[tensor]
            return f"the first node to depart is {node.op_type} {node.name or tensor!r}, by {error:.1e} in {tensor!r}"
    return "no node departs when every result is kept, so one of the two engines changes it by fusing nodes"


def _nodes_behind(graph: Any, name: str) -> dict[str, Any]:
    """A tensor and those that it is computed from, in the model's order, each with its node."""
    producers = {tensor: node for node in graph.node for tensor in node.output if tensor}
    needed, waiting = set(), [name]
    while waiting:
        if (tensor := waiting.pop()) in producers and tensor not in needed:
            needed.add(tensor)
            waiting += _tensors_read(producers[tensor])
    return {tensor: node for tensor, node in producers.items() if tensor in needed}


def _tensors_read(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _tensors_read(inner)


def _is_plain(result: Result) -> bool:
    """onnxruntime cannot return the types that NumPy itself lacks, such as bfloat16."""
    return all(each.dtype.type.__module__ == "numpy" for each in tensors_in("", result).values())


def _run_onnxruntime(model: str, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Result]:
    try:
        import onnxruntime
    except ImportError as failure:
        raise Error("--check needs onnxruntime: pip install onnxruntime") from failure
    onnxruntime.set_default_logger_severity(4)
    source, options = locate(model), onnxruntime.SessionOptions()
    proto = files.read(source).proto
    outputs = {each.name for each in proto.graph.output}
    if inner := [name for name in names if name not in outputs]:  # it returns only what a model declares
        for name in inner:
            proto.graph.output.add(name=name)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(source.parent))
    native = {name: array.astype(array.dtype.newbyteorder("=")) for name, array in feeds.items()}
    try:
        peer = onnxruntime.InferenceSession(
            proto.SerializeToString() if inner else source, options, providers=["CPUExecutionProvider"]
        )
        return list(peer.run(names, native))
    except Exception as failure:  # its errors share no narrower base
        raise Error(f"onnxruntime cannot run the model: {failure}") from failure


def _error_of(found: Result, wanted: Result) -> float:
    ours, theirs = tensors_in("", found), tensors_in("", wanted)
    if ours.keys() != theirs.keys():
        return math.inf
    return float(np.max([relative_error(ours[place], theirs[place]) for place in ours], initial=0))


def relative_error(found: Array, wanted: Array) -> float:
    """The L2 norm of the difference over that of `wanted`. NaNs and infinities have to be in the same places."""
    if wanted.dtype == object:  # strings
        return 0.0 if np.array_equal(found, wanted) else math.inf
    is_finite = np.isfinite(wanted)
    if found.shape != wanted.shape or not np.array_equal(found[~is_finite], wanted[~is_finite], equal_nan=True):
        return math.inf
    found, wanted = found[is_finite].astype(np.float64), wanted[is_finite].astype(np.float64)
    floor = 1e-3 * math.sqrt(max(wanted.size, 1))  # an output of nearly all zeros is judged by its absolute error
    return float(np.linalg.norm(found - wanted) / max(float(np.linalg.norm(wanted)), floor))
