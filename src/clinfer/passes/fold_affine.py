"""Folds a constant scale or shift of each output channel into the weights and bias before it, as batch norm is."""

import numpy as np

from clinfer.ir import primitives as p
from clinfer.ir import reference
from clinfer.ir.dtypes import computed_as
from clinfer.ir.expr import scope_of, variable, variables
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of, compose
from clinfer.ir.value import Value, apply
from clinfer.ir.views import along_axis, replaced
from clinfer.runtime.target import Target


def run(graph: Graph, target: Target) -> Graph:
    def rule(value: Value, original: Value) -> Value:
        if not isinstance(value.op, p.Map) or value.dtype.kind != "f":
            return value
        function = value.op.function
        for side in {"add": (0, 1), "mul": (0, 1), "sub": (0,), "div": (0,)}.get(function, ()):
            layer, other = value.inputs[side], value.inputs[1 - side]
            if _has_constant_weights(layer) and len(graph.users[original.inputs[side]]) == 1:
                vector = _per_channel(other, 1 if isinstance(layer.op, p.Conv) else layer.rank - 1)
                if vector is not None and (folded := _fold(layer, function, vector, target)):
                    folded.origin = layer.origin
                    return folded
        return value

    return graph.rewrite(rule)


def _has_constant_weights(layer: Value) -> bool:
    return isinstance(layer.op, p.Conv | p.MatMul) and all(each.is_constant for each in layer.inputs[1:])


def _per_channel(value: Value, axis: int) -> Value | None:
    """The constant vector that a value repeats along its other axes, if it does."""
    channels = value.shape[axis]
    if value.is_constant and value.size == channels:
        return value.reshape([channels])
    if not isinstance(value.op, p.Reindex) or not value.inputs[0].is_constant or not isinstance(channels, int):
        return None
    allowed = variables(axes_of(value.shape)[axis])
    if any(variables(each) - allowed or scope_of(each) for each in value.op.index):
        return None
    at = replaced((0,) * value.rank, axis, variable("i0", channels))
    return value.inputs[0].reindex([channels], compose(value.op.index, at), value.op.fill)


def _fold(layer: Value, function: str, vector: Value, target: Target) -> Value | None:
    x, weights, *bias = layer.inputs
    if function in ("add", "sub"):
        bias = [apply(function, bias[0], vector) if bias else vector if function == "add" else -vector]
        return layer.with_inputs([x, weights, *bias])
    axis = 0 if isinstance(layer.op, p.Conv) else weights.rank - 1
    scaled = [scaled_within_range(weights, function, along_axis(vector, axis, weights.rank), target)]
    scaled += [scaled_within_range(each, function, vector, target) for each in bias]
    return layer.with_inputs([x, *filter(None, scaled)]) if all(scaled) else None


def scaled_within_range(weights: Value, function: str, factors: Value, target: Target) -> Value | None:
    """Unless a weight would overflow or underflow, which the layer's own result need not."""
    scaled = apply(function, weights, factors)
    before, after = map(np.abs, reference.evaluate([weights, scaled]))
    limits = np.finfo(computed_as(weights.dtype))
    largest = np.finfo(np.float16).max if target.precision == "fp16" else limits.max
    is_lost = (after < limits.smallest_normal) & (after < before)
    return scaled if after.max(initial=0) <= largest and not is_lost.any() else None
