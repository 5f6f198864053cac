"""Branches and loops. Only the branch taken is traced; a loop runs its body's plan again and again."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.onnx.host import Host
from clinfer.frontends.onnx.nodes import Body
from clinfer.frontends.onnx.registry import Known, operator
from clinfer.frontends.onnx.tensors import dtype_of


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
