import itertools
import math
import os
import re
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from clinfer.compiler import store
from clinfer.ir.recent import Recent
from clinfer.ops import calling
from clinfer.runtime.workspace import Workspace
from tests import installing, strict_c
from tests.cases import Case

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
os.environ.setdefault("CLINFER_CACHE", str(Path(__file__).parents[1] / ".cache"))
os.environ["CLINFER_TUNING"] = str(Path(__file__).parents[1] / ".cache" / "untuned")
os.environ["CLINFER_AUTOTUNE"] = "0"

_QUICK_SHARE = 16  # without --thorough, a property gets one in this many of its seeds
_SAMPLED_SHARE = 5  # and a sampled test one in this many of its cases; odd, so that both schedules get some


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="more seeds for each property, and the slow tests")
    parser.addoption("--sampled", action="store_true", help="treat every test as marked `sampled`")
    parser.addoption(
        "--strict-c", metavar="CLANG", help="also hold each portable kernel to OpenCL C 1.2, with this compiler"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "seeds(count): how many random cases a thorough run gives a property test")
    config.addinivalue_line("markers", "sampled: only a thorough run takes all of its cases")


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("seeds")
        share = 1 if metafunc.config.getoption("thorough") else _QUICK_SHARE
        metafunc.parametrize("case", range(math.ceil(marker.args[0] / share) if marker else 1), indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        counts = defaultdict(itertools.count)

        def is_quick(item):
            is_sampled = config.getoption("sampled") or item.get_closest_marker("sampled")
            return not is_sampled or next(counts[item.function]) % _SAMPLED_SHARE == 0

        items[:] = [item for item in items if not item.get_closest_marker("slow") and is_quick(item)]


@pytest.fixture
def case(request):
    return Case(re.sub("[cg]pu_schedule", "", request.node.name))


@pytest.fixture(params=["cpu", "gpu"], ids=["cpu_schedule", "gpu_schedule"])
def schedule(request, monkeypatch):
    monkeypatch.setenv("CLINFER_SCHEDULE", request.param)
    monkeypatch.setattr(calling, "_engines", Recent(8))  # each keeps the schedule that it began with
    return request.param


@pytest.fixture
def python_with(tmp_path):
    return partial(installing.python_with, tmp_path)


@pytest.fixture(autouse=True)
def _kernels_are_standard(request, monkeypatch):
    if clang := request.config.getoption("strict_c"):
        build = Workspace.build

        def checking(workspace, codes):
            codes = list(codes)
            for code in codes if os.environ.get("CLINFER_PORTABLE") == "1" else ():
                strict_c.check(clang, code.source)
            return build(workspace, codes)

        monkeypatch.setattr(Workspace, "build", checking)


@pytest.fixture(autouse=True)
def stored_plans(monkeypatch):
    """Each test has a store of its own, since a plan that another test left would hide what this one patches."""
    entries = {}
    monkeypatch.setattr(store, "disk", SimpleNamespace(load=entries.get, save=entries.__setitem__))
    return entries


@pytest.fixture(scope="session")
def oclgrind_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("oclgrind") / "log"
    path.touch()
    os.environ["OCLGRIND_LOG"] = str(path)
    with path.open() as log:
        yield log


@pytest.fixture(autouse=True)
def _oclgrind_stays_silent(oclgrind_log):
    """When the tests run under Oclgrind, it logs a race or a stray access and carries on."""
    yield
    assert oclgrind_log.read()[:3000] == ""


@pytest.fixture(params=[(2, False), (2, True), (4, False), (4, True)], ids=["2", "2_halfway", "4", "4_halfway"])
def each_winograd(request, monkeypatch):
    tile, is_halfway = request.param
    monkeypatch.setattr("clinfer.kernels.winograd.best_tile", lambda *_: tile)
    monkeypatch.setattr("clinfer.kernels.winograd.filters._waits_for_memory", lambda *_: is_halfway)


@pytest.fixture
def unchained(monkeypatch):
    """So that `stats().launches` counts kernels on a CPU too."""
    monkeypatch.setattr("clinfer.kernels.chain.join", lambda launches, target: launches)
