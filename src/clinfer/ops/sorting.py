"""Top-k and sorting. Ties keep their order, NaN counts as above everything, and -0.0 as equal to 0.0."""

from typing import Any

from clinfer.ir.value import Value
from clinfer.nn.sorting import top_k
from clinfer.ops.arguments import integer
from clinfer.ops.calling import DeviceChoice, call

_FREE = {"x": range}


def topk(x: Any, k: int, axis: int = -1, largest: bool = True, *, device: DeviceChoice = None) -> tuple[Any, Any]:
    """The k largest or smallest elements along an axis, in order, and their int64 indices."""
    values, indices = call(_topk, {"x": x}, (integer("k", k), integer("axis", axis), bool(largest)), device, _FREE)
    return values, indices


def sort(x: Any, axis: int = -1, descending: bool = False, *, device: DeviceChoice = None) -> Any:
    """The elements along an axis, in order."""
    return call(_sorted, {"x": x}, (integer("axis", axis), bool(descending), 0), device, _FREE)[0]


def argsort(x: Any, axis: int = -1, descending: bool = False, *, device: DeviceChoice = None) -> Any:
    """The int64 indices that put an axis in order."""
    return call(_sorted, {"x": x}, (integer("axis", axis), bool(descending), 1), device, _FREE)[0]


def _topk(x: Value, k: int, axis: int, largest: bool) -> list[Value]:
    return top_k(x, k, axis, largest=largest)


def _sorted(x: Value, axis: int, descending: bool, part: int) -> list[Value]:
    return [top_k(x, x.shape[x.axis(axis)], axis, largest=descending)[part]]
