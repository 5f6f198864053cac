"""Matrix products, and the layers of a mixture of experts. Both factors have the summed axis last."""

from clinfer.frontends.ggml.registry import operator
from clinfer.ir import build
from clinfer.ir.value import Value, apply, where
from clinfer.nn.indexing import take
from clinfer.nn.linear import project

_NO_EXPERT = -1


def _as_matrix(x: Value) -> Value:
    return x.reshape([x.size // x.shape[3], x.shape[3]])


def _of_experts(table: Value, experts: Value) -> Value:
    """[experts, ...] as [1, tokens, slots, ...]. A slot with no expert gets the first one's."""
    experts = experts.reshape(experts.shape[1:])
    return take(table, where(experts < _NO_EXPERT, table.shape[0], apply("max", experts, 0)), 0)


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
    """As a sum of products, which reads the chosen experts where they lie; a matrix product would need copies."""
    (tokens, slots), (_, _, given, depth) = experts.shape[2:], x.shape
    chosen = _of_experts(weights.reshape(weights.shape[1:]), experts)
    chosen = chosen.reshape([tokens, slots // given, given, *weights.shape[2:]])
    sums = build.reduce("add", chosen * x.reshape([tokens, 1, given, 1, depth]), [4])
    return where(_has_expert(experts), sums.reshape([1, tokens, slots, weights.shape[2]]), 0)


@operator("ADD_ID")
def add_id(x: Value, biases: Value, experts: Value) -> Value:
    return where(_has_expert(experts), x + _of_experts(_as_matrix(biases), experts), x)
