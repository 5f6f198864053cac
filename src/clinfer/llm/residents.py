"""A model's weights on a device: packed as the kernels read them, in buffers that plans know by name."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from clinfer.frontends.checkpoints.decoder import Tensors, Values, value_of
from clinfer.frontends.checkpoints.tensors import Tensor
from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value, constant, placeholder
from clinfer.ir.views import base_of
from clinfer.models.weights import Request
from clinfer.passes import projections, split_weights
from clinfer.runtime.weights import loading
from clinfer.runtime.workspace import Workspace


class _Weight(NamedTuple):
    is_packed: bool
    shape: tuple[int, ...]
    tensors: tuple[Tensor, ...]

    @classmethod
    def of(cls, request: Request, tensors: tuple[Tensor, ...]) -> "_Weight":
        return cls(request[0].is_packed, request[0].shape, tensors)


def size_of(parts: Iterable[Tensors]) -> int:
    """In bytes."""
    return sum(tensor.nbytes for each in _numbered(parts) for tensor in each.tensors)


def forms_of(parts: Sequence[Tensors]) -> list[object]:
    """All that plans depend on."""
    numbers = _numbered(parts)
    return [[(x, numbers[_Weight.of(x, each)], each[0].type.number) for x, each in part.items()] for part in parts]


def load(parts: Sequence[Tensors], workspace: Workspace, release: Callable[[], None]) -> list[Values]:
    """The values refer to nothing on the host. It calls `release` each time that it is done with a tensor."""
    numbers = _numbered(parts)

    def load_one(weight: _Weight) -> Value:
        graph = projections.run(split_weights.run(Graph((value_of(*weight),)), workspace.target), workspace.target)
        inputs = {}
        for place, buffer in enumerate(buffers_of(graph.outputs[0])):
            workspace.keep(name := f"weight{numbers[weight]}.{place}", workspace.weights.compute(buffer))
            inputs[buffer] = placeholder(name, buffer.shape, stored_as(buffer))
        release()
        return graph.rewrite(lambda value, original: inputs.get(original) or _detached(value)).outputs[0]

    values = dict(zip(numbers, loading(load_one, list(numbers), size_of(parts)), strict=True))
    return [{request: values[_Weight.of(request, each)] for request, each in part.items()} for part in parts]


def buffers_of(weight: Value) -> Sequence[Value]:
    fields = (each.inputs if isinstance(each.op, p.Dequantize) else [each] for each in projections.pieces_of(weight))
    return [base_of(field) for group in fields for field in group if field.size]


def _numbered(parts: Iterable[Tensors]) -> dict[_Weight, int]:
    """Tied weights are one."""
    distinct = dict.fromkeys(_Weight.of(*each) for part in parts for each in part.items())
    return {weight: number for number, weight in enumerate(distinct)}


def _detached(value: Value) -> Value:
    """A format may lack a field, whose empty view would keep its file mapped."""
    return constant(value.op.array.copy()) if isinstance(value.op, p.Constant) and not value.size else value
