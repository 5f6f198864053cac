import numpy as np
import pytest

from clinfer.ir import build
from clinfer.nn.activations import sigmoid

pytestmark = pytest.mark.usefixtures("schedule")


def check(case, batch, tokens, groups, heads, key_size, value_size, has_rates):
    queries, keys = (case.input([batch, tokens, groups, key_size]) * key_size**-0.5 for _ in range(2))
    decays, rates = (sigmoid(case.input([batch, tokens, heads])) for _ in range(2))
    marks = case.fed(
        np.stack([np.full(batch, tokens), case.generator.integers(1, tokens + 1, batch)], 1, dtype=np.int32)
    )
    values, first = case.input([batch, tokens, heads, value_size]), case.input([batch, heads, key_size, value_size])
    case.check(*build.linear_attention(queries, keys, values, decays, first, marks, rates if has_rates else None))


@pytest.mark.seeds(32)
def test_any_sizes(case):
    groups, sizes = case.randint(1, 2), (case.randint(1, 40) for _ in range(2))
    check(
        case,
        case.randint(1, 3),
        case.choice([1, 5, 37]),
        groups,
        groups * case.randint(1, 3),
        *sizes,
        case.choice([0, 1]),
    )


@pytest.mark.parametrize("has_rates", [False, True])
def test_heads_of_a_real_size(case, has_rates):
    check(case, 1, 19, 1, 2, 128, 64, has_rates)
