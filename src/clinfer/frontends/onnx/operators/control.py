"""Branches and loops. Only the branch taken is traced; a loop runs its body's plan again and again."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.nodes import Body
from clinfer.frontends.onnx.registry import Known, operator
from clinfer.frontends.onnx.tensors import STRING, dtype_of


@operator("If")
def branch(condition: Known, *, then_branch: Body, else_branch: Body) -> Body:
    return then_branch if condition.item() else else_branch


@operator("Loop")
def loop(count: Any = None, condition: Any = None, *carried: Any, body: Body, host: Host) -> list[Any]:
    steps = itertools.count() if count is None else range(host.read(count).item())
    goes_on, states, scanned = np.array(True) if condition is None else condition, list(carried), []
    for step in steps:
        # The specification ignores the body's answer when the loop was given no condition; onnxruntime heeds it.
        if not host.read(goes_on).item():
            break
        goes_on, *results = host.run_body(body, [np.array(step, np.int64), goes_on, *states])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    declared = body.declared[1 + len(states) :]
    return states + [_stacked([each[n] for each in scanned], 0, own, host) for n, own in enumerate(declared)]


@operator("Scan", since=9)
def scan(
    *inputs: Any, body: Body, num_scan_inputs: int, host: Host,
    scan_input_axes: Sequence[int] = (), scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (), scan_output_directions: Sequence[int] = (),
) -> list[Any]:  # fmt: skip
    states, scanned, slices = list(inputs[:-num_scan_inputs]), [], []
    x: Any
    for x, axis, is_reversed in itertools.zip_longest(
        inputs[len(states) :], scan_input_axes, scan_input_directions, fillvalue=0
    ):
        slices.append(host.split(x, axis, [1] * x.shape[axis], keeps_axis=False)[:: -1 if is_reversed else 1])
    if len({len(each) for each in slices}) > 1:
        raise InputError(f"the scanned inputs have different lengths: {[len(each) for each in slices]}")
    for elements in zip(*slices, strict=True):
        results = host.run_body(body, [*states, *elements])
        states = results[: len(states)]
        scanned.append(results[len(states) :])
    outputs = itertools.zip_longest(body.declared[len(states) :], scan_output_axes, scan_output_directions, fillvalue=0)
    return states + [
        _stacked([each[n] for each in scanned][:: -1 if is_reversed else 1], axis, declared, host)
        for n, (declared, axis, is_reversed) in enumerate(outputs)
    ]


@operator("Scan", since=8)
def scan_batch(
    lengths: Any, *inputs: Any, body: Body, num_scan_inputs: int, directions: Sequence[int] = (), host: Host
) -> list[Any]:
    """At opset 8, every input and output has a batch axis in front, and each sequence may end early."""
    states, (batch, longest) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    counts = [longest] * batch if lengths is None else host.read(lengths).tolist()
    if len(counts) != batch or not all(0 <= count <= longest for count in counts):
        raise InputError(f"the lengths {counts} do not fit {batch} sequences of {longest}")
    items = [host.split(x, 0, [1] * batch, keeps_axis=False) for x in inputs]
    results = []
    for count, *own in zip(counts, *items, strict=True):
        cut = [host.split(x, 0, [count, longest - count], keeps_axis=True)[0] for x in own[states:]]
        results.append(
            scan(*own[:states], *cut, body=body, num_scan_inputs=len(cut), scan_input_directions=directions, host=host)
        )
    finals, scanned = (list(zip(*results, strict=True))[part] for part in (slice(states), slice(states, None)))
    padded = [[_padded(y, longest, each, host) for y in each] for each in scanned]
    return [host.join(each, 0, is_new_axis=True) for each in [*finals, *padded]]


def _padded(y: Any, length: int, others: Sequence[Any], host: Host) -> Any:
    """A body that never ran does not show the shape of its output, so the longest of the others gives it."""
    element = max(others, key=lambda each: each.shape[0]).shape[1:]
    padding = np.full((length - y.shape[0], *element), "" if y.dtype == STRING else 0, y.dtype)
    return host.join([y, padding], 0, is_new_axis=False) if y.shape[0] else padding


@operator("SequenceMap")
def sequence_map(first: list[Any], *others: Any, body: Body, host: Host) -> list[Any]:
    if any(isinstance(each, list) and len(each) != len(first) for each in others):
        raise InputError("the sequences have different lengths")
    columns = [each if isinstance(each, list) else [each] * len(first) for each in (first, *others)]
    results = [host.run_body(body, elements) for elements in zip(*columns, strict=True)]
    return [[each[n] for each in results] for n in range(len(body.outputs))]


def _stacked(elements: Sequence[Any], axis: int, declared: Any, host: Host) -> Any:
    if elements:
        return host.join(elements, axis, is_new_axis=True)
    if not declared.tensor_type.elem_type:
        raise ModelError("the body never ran, and does not declare the type of its output")
    shape = [0, *(max(dim.dim_value, 0) for dim in declared.tensor_type.shape.dim)]
    return np.moveaxis(np.zeros(shape, dtype_of(declared.tensor_type.elem_type)), 0, axis)
