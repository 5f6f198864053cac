import pytest

from tests import graphs


@pytest.mark.seeds(240)
def test_random_graphs(case, schedule):
    case.check(*graphs.random_graph(case))
