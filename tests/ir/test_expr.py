import operator

import numpy as np
import pytest

from clinfer.ir import expr
from clinfer.ir.indexing import axes_of, flatten, reshape_index, unflatten
from clinfer.ir.sizes import Scope, current, equal


def _random_index(case, leaves, depth):
    """An expression, and a function that computes it with Python's own integers."""
    if depth == 0:
        place = case.randrange(len(leaves))
        return leaves[place], lambda values: values[place]
    left, compute_left = _random_index(case, leaves, depth - 1)
    function = case.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    if function in (operator.add, operator.sub) and case.random() < 0.7:
        right, compute_right = _random_index(case, leaves, case.randrange(depth))
        return function(left, right), lambda values: function(compute_left(values), compute_right(values))
    if case.random() < 0.3:
        return function(left, leaves[0]), lambda values: function(compute_left(values), values[0])
    number = case.randint(1, 8)
    return function(left, number), lambda values: function(compute_left(values), number)


@pytest.mark.seeds(160)
def test_simplifying_keeps_the_value_and_bounds_hold(case):
    size = case.scope.symbol(5)
    leaves = [size, expr.variable("i", size), expr.variable("j", 4)]
    for _ in range(20):
        index, compute = _random_index(case, leaves, 4)
        for case.scope.symbols[0].value in (2, 3, 8, 13):
            i, j = np.indices((current(size), 4))
            wanted = compute([current(size), i, j])
            assert np.all(expr.evaluate(index, {"i": i, "j": j}) == wanted), index
            if ends := expr.bounds(index):
                assert current(ends[0]) <= np.min(wanted) and np.max(wanted) <= current(ends[1]), index
            assert not expr.never_negative(index) or np.min(wanted) >= 0


@pytest.mark.seeds(80)
def test_an_offset_taken_apart_and_put_together_is_itself(case):
    shape = [case.size(empty=0) for _ in range(4)]
    offset = expr.variable("offset", expr.product(shape))
    assert flatten(unflatten(offset, shape), shape) == offset


@pytest.mark.seeds(80)
def test_reshaping_an_index_agrees_with_numpy(case):
    a, b, c, d = (case.size(5, empty=0) for _ in range(4))
    shape, other = (a * b, c, d), case.choice([(a, b * c, d), (d, a, c * b), (a * b * c * d,)])
    grid = dict(zip(("i0", "i1", "i2"), np.indices(tuple(map(current, shape))), strict=True))
    found = [expr.evaluate(each, grid) + 0 * grid["i0"] for each in reshape_index(axes_of(shape), shape, other)]
    assert np.array_equal(np.ravel_multi_index(found, tuple(map(current, other))).ravel(), np.arange(grid["i0"].size))


def test_questions_about_a_size_become_guards():
    scope = Scope()
    size = scope.symbol(32)
    assert equal(size % 16, 0) and size < 100
    assert [n for n in range(200) if scope.checker()(n)] == [16, 32, 48, 64, 80, 96]


def test_what_is_always_true_needs_no_guard():
    scope = Scope()
    size = scope.symbol(32)
    assert size * size + 1 > size and not equal(size, 1) and (size * 6) // 3 == 2 * size
    assert all(scope.checker()(n) for n in range(2, 100))


def test_a_concrete_answer_pins_the_size():
    scope = Scope()
    assert int(scope.symbol(7) + 1) == 8
    assert [n for n in range(20) if scope.checker()(n)] == [7]
