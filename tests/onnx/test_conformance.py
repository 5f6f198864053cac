import pytest

from tests.onnx.conformance import exclusion, failure, node_tests

_SHARES = 8


@pytest.mark.slow
@pytest.mark.parametrize("share", range(_SHARES))
def test_node_tests_pass_unless_the_manual_says_why(share):
    failures = {test.name: failure(test) for test in node_tests()[share::_SHARES] if not exclusion(test.name)}
    assert {name: problem for name, problem in failures.items() if problem} == {}
