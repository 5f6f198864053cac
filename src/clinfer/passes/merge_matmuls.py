"""Merges products of one input with several constant matrices, such as attention's Q, K and V, into one.

Arithmetic on their results, such as dequantising, must be the same for each, so that it stays the product's epilogue.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.expr import depends_on, total
from clinfer.ir.graph import Graph, attribute
from clinfer.ir.indexing import axes_of
from clinfer.ir.value import Value, full
from clinfer.ir.views import is_view, narrow

_DEEPEST_EPILOGUE = 8


class _Form(NamedTuple):
    """What values must have in common to be computed side by side."""

    kind: Literal["product", "constant", "same in each column", "spread", "mapped"]
    details: Hashable
    inputs: tuple["_Form", ...] = ()


def run(graph: Graph) -> Graph:
    siblings: dict[_Form, list[Value]] = defaultdict(list)
    for product in filter(_is_projection, graph.values):
        end = product
        for _ in range(_DEEPEST_EPILOGUE):
            users = graph.users[end]
            if len(users) != 1 or users[0] is None or not isinstance(users[0].op, p.Map | p.Cast):
                break
            end = users[0]
        if all(user is not None and is_view(user) for user in graph.users[end]) and (form := _form(end, product)):
            siblings[form].append(end)
    forms = {end: form for form, family in siblings.items() if len(family) > 1 for end in family}
    new: dict[Value, Value] = {}
    merged: dict[_Form, Value] = {}

    def rule(value: Value, original: Value) -> Value:
        if form := forms.get(original):
            family = siblings[form]
            if form not in merged:
                merged[form] = _joined(form, family, new)
            start = total(each.shape[-1] for each in family[: family.index(original)])
            value = narrow(merged[form], value.rank - 1, start, value.shape[-1])
        new[original] = value
        return value

    return graph.rewrite(rule)


def _is_projection(value: Value) -> bool:
    return (
        isinstance(value.op, p.MatMul)
        and not value.is_constant
        and value.inputs[1].rank == 2
        and all(each.is_constant for each in value.inputs[1:])
    )


def _form(value: Value, product: Value, depth: int = _DEEPEST_EPILOGUE) -> _Form | None:
    if value is product:
        return _Form("product", (value.op, value.inputs[0]))
    if depth == 0 or value.shape[-1] == 1:
        return None
    is_mapped, details = isinstance(value.op, p.Map | p.Cast), (value.shape[:-1], value.dtype)
    if isinstance(value.op, p.Reindex) and value.op.fill is None:
        index, source = value.op.index, value.inputs[0]
        if not any(varying := [depends_on(each, f"i{value.rank - 1}") for each in index]):
            return _Form("same in each column", (*details, value.op, source))
        keeps_columns = (index[-1], source.shape[-1]) == (axes_of(value.shape)[-1], value.shape[-1])
        if keeps_columns and not any(varying[:-1]) and (form := _form(source, product, depth - 1)):
            return _Form("spread", (*details, index[:-1]), (form,))
    if value.is_constant:
        return _Form("constant", details)
    forms = tuple(form for each in value.inputs if is_mapped and (form := _form(each, product, depth - 1)))
    return _Form("mapped", (*details, value.op), forms) if is_mapped and len(forms) == len(value.inputs) else None


def _joined(form: _Form, values: Sequence[Value], new: Mapping[Value, Value]) -> Value:
    first, op = values[0], values[0].op
    shape = (*first.shape[:-1], total(each.shape[-1] for each in values))
    inputs = [_joined(part, [each.inputs[n] for each in values], new) for n, part in enumerate(form.inputs)]
    if form.kind == "constant":
        joined = build.concat(values, -1)
    elif isinstance(op, p.MatMul):
        weights = build.concat([each.inputs[1] for each in values], 1)
        joined = build.matmul(new[first.inputs[0]], weights, _joined_biases(values), of_bytes=op.of_bytes)
    elif isinstance(op, p.Reindex) and form.kind == "spread":
        joined = inputs[0].reindex(shape, (*op.index[:-1], axes_of(shape)[-1]))
    else:
        joined = Value(op, inputs or [new[first.inputs[0]]], shape, first.dtype)
    attribute([joined], ", ".join(each.origin or "" for each in values))
    return joined


def _joined_biases(family: Sequence[Value]) -> Value | None:
    if all(len(each.inputs) == 2 for each in family):
        return None
    return build.concat([v.inputs[2] if len(v.inputs) == 3 else full(v.shape[-1:], 0, v.dtype) for v in family], 0)
