"""Recognises a softmax between two products as attention, whatever scales and masks the exporter put around it."""

from dataclasses import dataclass, replace

from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32, computed_as
from clinfer.ir.expr import product
from clinfer.ir.graph import Graph, in_order
from clinfer.ir.value import Value, scalar, where
from clinfer.ir.views import move_axis
from clinfer.passes.patterns import Step, number, unbroadcast

_WIDEST_HEAD = 256  # beyond this, the results no longer fit in registers
_MOST_STEPS = 8


@dataclass(frozen=True)
class _Change:
    """Adds its operand to the scores or, given `hiding`, puts that in their place where the operand is `hides_when`."""

    operand: Value
    hiding: float | None = None
    hides_when: bool = False

    def onto(self, bias: Value | None, operand: Value) -> Value:
        """A mask replaces the bias so far. Summing masks would change a row in which every key is hidden."""
        kept = scalar(0, FLOAT32) if bias is None else bias.cast(FLOAT32).reshape(operand.shape)
        if self.hiding is None:
            return operand if bias is None else kept + operand.cast(FLOAT32)
        hidden = scalar(self.hiding, FLOAT32)
        choices = (hidden, kept) if self.hides_when else (kept, hidden)
        return where(unbroadcast(operand), *choices).broadcast_to(operand.shape)

    def within(self, mask: Value | None, operand: Value) -> Value | None:
        """Which scores still count. A hidden one is dropped, since no bias would hide a NaN."""
        if self.hiding is None:
            return mask
        own = (~unbroadcast(operand)).broadcast_to(operand.shape) if self.hides_when else operand
        return own if mask is None else mask.reshape(operand.shape) & own


@dataclass(frozen=True)
class _Logits:
    """`scale * product`, and then each change."""

    product: Value
    scale: float = 1.0
    changes: tuple[_Change, ...] = ()


def run(graph: Graph) -> Graph:
    new: dict[Value, Value] = {}

    def rule(value: Value, original: Value) -> Value:
        logits = _softmax_of(original.inputs[0]) if _is_plain_product(original) else None
        new[original] = _attention(original, logits, new) if logits and _fits(original, logits, graph) else value
        return new[original]

    return graph.rewrite(rule)


def _is_plain_product(value: Value) -> bool:
    is_product = value.op == p.MatMul() and len(value.inputs) == 2 and not value.is_constant
    return is_product and computed_as(value.dtype) == FLOAT32 and value.inputs[1].rank == value.rank


def _same_rows(value: Value) -> Value:
    """Looks through what leaves each row as it is."""
    while isinstance(value.op, p.Reshape | p.Cast) and value.inputs[0].shape[-1:] == value.shape[-1:]:
        if computed_as(value.inputs[0].dtype) != FLOAT32:
            break
        value = value.inputs[0]
    return value


def _softmax_of(value: Value) -> _Logits | None:
    match Step(_same_rows(value)):
        case Step("mul", [Step("exp", [Step("sub", [x, Step("largest", [again])])]) as powers, inverse]):
            match inverse:
                case Step("div", [one, Step("sum", [summed])]) if number(one.seen) == 1 and summed.seen is powers.seen:
                    return _peel(x.seen, _MOST_STEPS) if x.seen is again.seen else None
    return None


def _peel(value: Value, steps: int) -> _Logits | None:
    value = _same_rows(value)
    if _is_plain_product(value):
        return _Logits(value)
    if not steps or not isinstance(value.op, p.Map) or value.op.function not in ("add", "mul", "div", "where"):
        return None
    function = value.op.function
    for side, inner in list(enumerate(value.inputs))[function == "where" :]:
        other = value.inputs[1 - side if function != "where" else 3 - side]
        if function == "add" and (found := _peel(inner, steps - 1)):
            return replace(found, changes=(*found.changes, _Change(other)))
        constant = number(other)
        if constant and (function == "mul" or (function, side) == ("div", 0)):
            found = _peel(inner, steps - 1)
            factor = constant if function == "mul" else 1 / constant
            return replace(found, scale=found.scale * factor) if found and not found.changes else None
        if function == "where" and constant is not None and (found := _peel(inner, steps - 1)):
            return replace(found, changes=(*found.changes, _Change(value.inputs[0], constant, side == 2)))
    return None


def _fits(result: Value, logits: _Logits, graph: Graph) -> bool:
    """Also that nothing else needs the scores."""
    queries, keys = logits.product.inputs
    sizes = queries.shape[-1], result.shape[-1]
    if logits.product.shape != result.inputs[0].shape or not all(
        isinstance(n, int) and n <= _WIDEST_HEAD for n in sizes
    ):
        return False
    operands = {queries, keys, *(change.operand for change in logits.changes)}
    inner = in_order(result.inputs[:1], lambda value: value in operands or number(value) is not None)
    within = {result, *inner}
    return all(user in within for value in inner for user in graph.users[value])


def _attention(result: Value, logits: _Logits, new: dict[Value, Value]) -> Value:
    batch = result.shape[:-2]
    heads = batch[-1] if batch and isinstance(batch[-1], int) else 1
    planes = product(batch[:-1] if heads != 1 else batch), heads

    def in_planes(value: Value) -> Value:
        return value.reshape([*planes, *value.shape[-2:]])

    queries, keys, values = (new[each] for each in (*logits.product.inputs, result.inputs[1]))
    bias = mask = None
    for change in logits.changes:
        bias, mask = change.onto(bias, new[change.operand]), change.within(mask, new[change.operand])
    bias, mask = (each and in_planes(each.reshape(logits.product.shape)) for each in (bias, mask))
    queries, keys, values = map(in_planes, (queries, move_axis(keys, -1, -2), values))
    fused = build.attention(queries, keys, values, p.Attention(logits.scale), bias=bias, mask=mask)
    return Value(fused.op, fused.inputs, fused.shape, result.dtype).reshape(result.shape)
