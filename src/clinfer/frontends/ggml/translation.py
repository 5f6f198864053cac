"""From a graph's nodes to values: placeholders for its inputs, and its outputs in terms of those."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from clinfer.errors import Error, ModelError
from clinfer.frontends.ggml import elements, operators  # noqa: F401 (importing the operators registers them)
from clinfer.frontends.ggml.memory import Memory
from clinfer.frontends.ggml.regions import region_of
from clinfer.frontends.ggml.registry import OPERATORS
from clinfer.frontends.ggml.tensors import Tensor, without_leading_ones
from clinfer.ir.graph import attribute, in_order
from clinfer.ir.value import Value, placeholder

# These compute nothing: their extents, strides and offset say it all.
_VIEWS = frozenset({"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"})


@dataclass(frozen=True)
class Translation:
    inputs: dict[str, Value]
    outputs: dict[str, Value]


def translate(nodes: Sequence[Tensor]) -> Translation:
    if not nodes:
        raise ModelError("the graph has no nodes: add its results with ggml_build_forward_expand")
    tensors = _tensors(nodes)
    _require_support(tensors)
    for tensor in tensors:
        with _blaming(tensor):
            _check(tensor)
    fed = input_leaves(nodes)
    inputs = {
        name: placeholder(name, without_leading_ones(leaf.shape), elements.array_type(leaf.type))
        for name, leaf in fed.items()
    }
    memory = Memory({leaf: inputs[name] for name, leaf in fed.items()})
    for node in nodes:
        if node.op not in _VIEWS and 0 not in node.shape:
            with _blaming(node):
                sources = [memory.read(source) if source else None for source in node.sources]
                value = OPERATORS[node.op](node, sources)
                attribute([value], str(node))
                memory.write(node, value)
    outputs = {
        name: memory.read(tensor).reshape(without_leading_ones(tensor.shape)).cast(elements.array_type(tensor.type))
        for name, tensor in _by_unique_name([each for each in tensors if each.is_output] or nodes[-1:]).items()
    }
    for value in in_order(outputs.values()):
        if value in memory.unset:
            raise ModelError(f"{memory.unset[value]}: it has no data; give it some, or flag it with ggml_set_input")
    return Translation(inputs, outputs)


def input_leaves(nodes: Sequence[Tensor]) -> dict[str, Tensor]:
    return _by_unique_name(each for each in _tensors(nodes) if each.is_input and each.op == "NONE")


def _tensors(nodes: Sequence[Tensor]) -> list[Tensor]:
    """The nodes in their order, with each leaf before its first user."""
    used = (each for node in nodes for each in (*node.sources, node) if each)
    return list(dict.fromkeys(tensor for each in used for tensor in (each.root, each)))


def _by_unique_name(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    named: dict[str, Tensor] = {}
    for tensor in tensors:
        name, count = tensor.name or "unnamed", 1
        while name in named:
            count += 1
            name = f"{tensor.name or 'unnamed'}#{count}"
        named[name] = tensor
    return named


def _require_support(tensors: Sequence[Tensor]) -> None:
    missing: dict[str, Tensor] = {}
    for tensor in tensors:
        if tensor.op not in _VIEWS and tensor.op not in OPERATORS:
            missing.setdefault(f"the operator {tensor.op}", tensor)
        if not elements.is_known(tensor.type):
            missing.setdefault(f"the type {tensor.type.name}", tensor)
    if missing:
        listed = ", ".join(f"{what} (first at {tensor.name!r})" for what, tensor in missing.items())
        raise ModelError(f"the graph needs what clinfer lacks: {listed}")


def _check(tensor: Tensor) -> None:
    is_quantized = tensor.type.block_length > 1
    # Strides cannot tell: a transposed [32, 32] has the very strides of its source.
    if is_quantized and (tensor.op == "TRANSPOSE" or (tensor.op == "PERMUTE" and any(tensor.params[:4]))):
        raise ModelError(f"moving the innermost axis cuts each {tensor.type.name} block")
    if tensor.is_input and tensor.op == "NONE" and (is_quantized or tensor.view_of):
        raise ModelError("an input can be neither quantised nor a view")
    region_of(tensor)


@contextmanager
def _blaming(tensor: Tensor) -> Iterator[None]:
    try:
        yield
    except Error as failure:
        raise ModelError(f"{tensor}: {failure}") from failure
