"""A model's weights on the device: packed as the kernels read them, in buffers that plans know by name."""

from collections.abc import Sequence

from clinfer.frontends.checkpoints.checkpoint import Checkpoint, Tensor
from clinfer.frontends.checkpoints.decoder import Values, tensors_of, value_of
from clinfer.ir import primitives as p
from clinfer.ir.graph import Graph
from clinfer.ir.storage import stored_as
from clinfer.ir.value import Value, constant, placeholder
from clinfer.ir.views import base_of
from clinfer.passes import projections, split_weights
from clinfer.runtime.weights import loading
from clinfer.runtime.workspace import Workspace


class Residents:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._parts = checkpoint, tensors_of(checkpoint)
        self._distinct = list(dict.fromkeys(each for part in self._parts for each in part.values()))
        self.size = sum(tensor.nbytes for each in self._distinct for tensor in each)

    @property
    def forms(self) -> list[object]:
        """All that plans depend on."""
        numbers = {each: number for number, each in enumerate(self._distinct)}
        return [[(x, numbers[each], each[0].type.number) for x, each in part.items()] for part in self._parts]

    def load(self, workspace: Workspace) -> list[Values]:
        """As `tensors_of` lists them. The values refer to nothing on the host."""

        def load_one(numbered: tuple[int, tuple[Tensor, ...]]) -> Value:
            number, tensors = numbered
            graph = projections.run(split_weights.run(Graph((value_of(tensors),)), workspace.target), workspace.target)
            inputs = {}
            for place, part in enumerate(buffers_of(graph.outputs[0])):
                workspace.keep(name := f"weight{number}.{place}", workspace.weights.compute(part))
                inputs[part] = placeholder(name, part.shape, stored_as(part))
            self._checkpoint.release_pages()
            return graph.rewrite(lambda value, original: inputs.get(original) or _detached(value)).outputs[0]

        values = dict(zip(self._distinct, loading(load_one, list(enumerate(self._distinct)), self.size), strict=True))
        return [{request: values[each] for request, each in part.items()} for part in self._parts]


def buffers_of(weight: Value) -> Sequence[Value]:
    fields = (each.inputs if isinstance(each.op, p.Dequantize) else [each] for each in projections.pieces_of(weight))
    return [base_of(field) for group in fields for field in group if field.size]


def _detached(value: Value) -> Value:
    """A format may lack a field, whose empty view would keep its file mapped."""
    return constant(value.op.array.copy()) if isinstance(value.op, p.Constant) and not value.size else value
