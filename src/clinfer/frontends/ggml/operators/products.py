"""Matrix products, and the layers of a mixture of experts. Both factors have the summed axis last."""

from clinfer.frontends.ggml.registry import operator
from clinfer.ir import build
from clinfer.ir.expr import Size
from clinfer.ir.value import Value, apply, where
from clinfer.nn.indexing import take
from clinfer.nn.linear import project, project_chosen

_NO_EXPERT = -1


def _as_matrix(x: Value) -> Value:
    return x.reshape([x.size // x.shape[3], x.shape[3]])


def _choices(experts: Value, count: Size) -> Value:
    """[1, tokens, slots]. A slot with no expert gets the first one, and any other negative one is out of range."""
    chosen = where(experts < _NO_EXPERT, count, apply("max", experts, 0))
    return build.inline(chosen, experts).reshape(experts.shape[1:])


def _has_expert(experts: Value) -> Value:
    return experts.reshape([*experts.shape[1:], 1]) > _NO_EXPERT


@operator("MUL_MAT")
def mul_mat(weights: Value, x: Value) -> Value:
    """Neighbouring matrices of `x` share one of `weights`. They count as more rows, so that nothing is repeated."""
    outer, inner, columns, depth = weights.shape
    if outer == inner == 1:
        return project(x, _as_matrix(weights))
    rows = x.reshape([outer, x.shape[0] // outer, inner, x.shape[1] // inner * x.shape[2], depth])
    return build.matmul(rows, weights.reshape([outer, 1, inner, columns, depth]).permute([0, 1, 2, 4, 3]))


@operator("MUL_MAT_ID")
def mul_mat_id(weights: Value, x: Value, experts: Value) -> Value:
    (tokens, slots), (_, _, given, depth) = experts.shape[2:], x.shape
    rows = x.reshape([tokens, 1, given, depth]).broadcast_to([tokens, slots // given, given, depth])
    stack, choices = weights.reshape(weights.shape[1:]), _choices(experts, weights.shape[1])
    y = project_chosen(rows.reshape([tokens * slots, depth]), stack, choices.reshape([tokens * slots]))
    return where(_has_expert(experts), y.reshape([1, tokens, slots, weights.shape[2]]), 0)


@operator("ADD_ID")
def add_id(x: Value, biases: Value, experts: Value) -> Value:
    table = _as_matrix(biases)
    return where(_has_expert(experts), x + take(table, _choices(experts, table.shape[0]), 0), x)
