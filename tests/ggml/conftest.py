import pytest

from tests.ggml.oracle import Builder, ggml


@pytest.fixture
def g(case):
    builder = Builder(case)
    yield builder
    ggml.ggml_free(builder.context)
