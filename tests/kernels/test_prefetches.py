"""A CPU's prefetch that leaves its buffer gives the right result, only slowly. Here it reports itself instead."""

import re

import pytest

from benchmarks.weights import random_stored
from clinfer.codegen import source
from clinfer.ir import build
from clinfer.ir import primitives as p
from clinfer.ir.storage import stored_bytes
from clinfer.nn.linear import project

pytestmark = pytest.mark.parametrize("schedule", ["cpu"], ids=["cpu_schedule"], indirect=True)


@pytest.fixture
def strays(case, schedule, monkeypatch, capfd):
    render = source.render

    def checking(signature, *arguments, **settings):
        is_outside = " && ".join(f"sought - (size_t){name} >= {stored_bytes(x)}" for name, x in signature.reads.items())
        check = f'{{ const size_t sought = (size_t)(address); if ({is_outside}) printf("stray"); }}'
        code = render(signature, *arguments, **settings)
        return code._replace(source=re.sub(r"(?<=#define PREFETCH\(address\) ).*", check, code.source))

    def count(output):
        assert case.check(output).launches[-1].code.source.count("PREFETCH(") > 2
        return capfd.readouterr().out.count("stray")

    monkeypatch.setattr(source, "render", checking)
    return count


@pytest.mark.parametrize(("rows", "columns"), [(9, 16), (30, 200), (200, 130)])
def test_products(case, strays, rows, columns):
    assert strays(build.matmul(case.input([rows, 20]), case.weights([20, columns]))) == 0


def test_winograd(case, strays, each_winograd):
    window = p.Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))
    x = case.input([1, 9, 9, 16]).permute([0, 3, 1, 2])
    assert strays(build.conv(x, case.weights([70, 16, 3, 3]), None, window, 1)) == 0


@pytest.mark.parametrize(
    ("rows", "name", "columns", "depth"),
    [(1, "Q8_0", 200, 64), (1, "Q4_K", 200, 512), (8, "Q4_0", 200, 256), (4, "F16", 128, 64), (31, "Q5_0", 128, 96)],
)
def test_packed_weights(case, strays, rows, name, columns, depth):
    assert strays(project(case.input([rows, depth]), random_stored(case.generator, name, columns, depth).value())) == 0
