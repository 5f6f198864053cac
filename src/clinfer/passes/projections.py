"""Packs quantised weights in panels, and brings products with them into the forms that their kernels take."""

from collections.abc import Sequence
from dataclasses import replace

from clinfer.ir import build, views
from clinfer.ir import primitives as p
from clinfer.ir.dtypes import FLOAT32
from clinfer.ir.expr import depends_on, product
from clinfer.ir.graph import Graph
from clinfer.ir.indexing import axes_of, flatten
from clinfer.ir.value import Value
from clinfer.kernels import project
from clinfer.kernels.project import sharing
from clinfer.passes import grouping
from clinfer.passes.patterns import Step, number, unbroadcast
from clinfer.runtime.target import Target


def run(graph: Graph, target: Target) -> Graph:
    def rule(value: Value, _: Value) -> Value:
        if isinstance(value.op, p.Dequantize) and value.rank > 1:
            return project.packed(value)
        if value.op == p.MatMul() and (chosen := _chosen_matrices(value)):
            return _indexed_product(value, *chosen, target)
        if value.op == p.Reduce("add", (1,)) and not target.is_cpu:
            return _mixture(value) or value
        if value.op != p.MatMul() or not (weights := _transposed_weights(value.inputs[1])):
            return value
        x, _, *bias = value.inputs
        together = [weights] if project.fits(weights) else [[each] for each in weights]
        result = build.concat([_product(x, each, target) for each in together], 1).reshape(value.shape)
        return result + bias[0] if bias else result

    return graph.rewrite(rule)


def pieces_of(weights: Value) -> Sequence[Value]:
    return weights.inputs if isinstance(weights.op, p.Pieces) else [weights]


def _transposed_weights(b: Value) -> Sequence[Value]:
    found = views.access(b, axes_of(b.shape))
    if b.rank != 2 or found.conditions or found.base.shape != b.shape[::-1]:
        return ()
    k, column = axes_of(b.shape)
    joined = found.base.inputs if found.base.op == p.Concat(0) else [found.base]
    weights = [piece for each in joined for piece in pieces_of(each)]
    is_transposed = found.offset == column * b.shape[0] + k
    return weights if is_transposed and all(isinstance(each.op, p.Dequantize) for each in weights) else ()


def _chosen_matrices(product: Value) -> tuple[Value, Value, bool] | None:
    """The stack, the choices and whether they clamp, if each row takes the transpose of a matrix gathered for it."""
    x, b, *bias = product.inputs
    found = views.access(b, index := axes_of(b.shape))
    if not isinstance(gather := found.base.op, p.Gather) or gather.axis or found.base.rank != 3 or found.conditions:
        return None
    if bias or product.is_constant:
        return None
    (stack, positions), (rows, columns, depth) = found.base.inputs, found.base.shape
    row, k, column = (0, *index)[-3:]
    is_transposed = found.offset == (row * columns + column) * depth + k and b.shape[-2:] == (depth, columns)
    if not is_transposed or x.shape != (rows, 1, depth) or stack.shape[1:] != (columns, depth):
        return None
    chosen = views.access(positions, axes_of(positions.shape))
    if chosen.conditions or depends_on(chosen.offset, "i1") or depends_on(chosen.offset, "i2"):
        return None
    return stack, positions.reindex([rows], [*axes_of([rows]), 0, 0]), gather.clamps


def _indexed_product(product: Value, stack: Value, choices: Value, clamps: bool, target: Target) -> Value:
    x, b = product.inputs
    weights = stack.inputs[0] if isinstance(stack.op, p.Reshape) else stack
    if isinstance(weights.op, p.Dequantize) and weights.shape == stack.shape and project.fits([weights]):
        x, shape = x.reshape([choices.size, x.shape[2]]), [choices.size, b.shape[-1]]
        if sharing.has_tiles(target) and grouping.pays(weights, choices):
            return grouping.product(x, weights, choices, clamps, target).reshape(product.shape)
        op, inputs = p.Project(is_indexed=True, clamps=clamps), [x, weights, choices]
        found = views.access(x, axes_of(x.shape))
        is_one_row = (
            found.base.shape == (1, x.shape[1]) and found.offset == axes_of(x.shape)[1] and not found.conditions
        )
        if is_one_row and (norm := _rms_norm(found.base)):
            raw, gain, epsilon = norm
            op = replace(op, epsilon=epsilon)
            inputs = [raw.broadcast_to(x.shape), weights, choices, gain.reshape(x.shape[1:])]
        return Value(op, inputs, shape, FLOAT32).reshape(product.shape)
    # A sum of products reads the matrices where they lie too, where the kernels of products would need copies.
    return build.reduce("add", views.move_axis(b, -1, -2) * x, [2]).reshape(product.shape)


def _mixture(total: Value) -> Value | None:
    """A weighted sum of neighbouring rows' indexed products, as one product with a longer sum. That saves a launch."""
    (weighted,) = total.inputs
    if weighted.op != p.Map("mul") or weighted.rank != 3 or not isinstance(terms := weighted.shape[1], int):
        return None
    (rows, _, columns), index = weighted.shape, axes_of(weighted.shape)
    each, weights = (views.access(x, index) for x in weighted.inputs)
    is_in_order = each.base.shape == (rows * terms, columns) and each.offset == flatten(index, weighted.shape)
    if not isinstance(op := each.base.op, p.Project) or not op.is_indexed or op.epsilon is not None or op.terms > 1:
        return None
    if not (is_in_order and terms) or each.conditions or weights.conditions or depends_on(weights.offset, "i2"):
        return None
    x, *others = each.base.inputs
    x = x * views.narrow(weighted.inputs[1], 2, 0, 1).reshape([rows * terms, 1])
    return Value(replace(op, terms=terms), [x, *others], [rows, columns], FLOAT32).reshape(total.shape)


def _product(x: Value, weights: Sequence[Value], target: Target) -> Value:
    shape = rows, _ = product(x.shape[:-1]), x.shape[-1]
    has_few_rows = sharing.are_separate(rows, target)
    if not (project.fits(weights) and sharing.beats_gemm(rows, target)):
        return build.concat([build.matmul(x.reshape(shape), each.permute([1, 0])) for each in weights], 1)
    op, inputs = p.Project(), [x.reshape(shape), *weights]
    if has_few_rows and (norm := _rms_norm(x)):
        raw, gain, epsilon = norm
        op, inputs = p.Project(epsilon), [raw.reshape(shape), *weights, gain.reshape(shape[1:])]
    return Value(op, inputs, [rows, sum(int(each.shape[0]) for each in weights)], FLOAT32)


def _rms_norm(x: Value) -> tuple[Value, Value, float] | None:
    """The input, gain and epsilon, if this is an RMS norm's result. Taking that in saves a launch."""
    match Step(x):
        case Step("mul", [Step("mul", [raw, Step("div", [one, Step("sqrt", [Step("add", [mean, epsilon])])])]), gain]):
            match mean:
                case Step("div", [Step("sum", [Step("mul", [a, b])]), count]) if a.seen is b.seen is raw.seen:
                    gains, small = unbroadcast(gain.seen), number(epsilon.seen)
                    is_norm = (number(one.seen), number(count.seen)) == (1, x.shape[-1]) and small is not None
                    if is_norm and small is not None and gains.shape[-1:] == (gains.size,) == x.shape[-1:]:
                        return raw.seen, gains, small
    return None
