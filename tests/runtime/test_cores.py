"""How many of a CPU's cores are used, and what a long wait shows."""

import io
import time
from types import SimpleNamespace

import numpy as np
import pytest

import clinfer
from clinfer.runtime import cores, progress
from tests.models import check_against_onnxruntime, of_node


@pytest.mark.parametrize(
    ("membership", "files", "wanted"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/seen/from/outside", {"cpu.max": "300000 100000"}, 3),
        ("2:cpuset:/\n1:cpu,cpuacct:/", {f"cpu,cpuacct/cpu.cfs_{x}_us": "100000" for x in ("quota", "period")}, 1),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 5),
    ],
)
def test_the_affinity_mask_and_a_containers_quota_count(tmp_path, monkeypatch, membership, files, wanted):
    for name, text in {**files, "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(cores, "_quotas", cores._quotas.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(5), raising=False)
    assert cores.count() == wanted


@pytest.mark.parametrize("nodes", ["y = MatMul(x, x)", "s = CumSum(x, one) y, i = TopK(s, three)"])
def test_one_thread_gets_one_work_item_at_a_time(case, monkeypatch, nodes):
    monkeypatch.setenv("CLINFER_SCHEDULE", "cpu")
    feeds = {"x": case.array([200, 200])}
    model = of_node(nodes, feeds, one=np.array(1), three=[3])
    session = clinfer.InferenceSession(model, SimpleNamespace(intra_op_num_threads=1), device="cpu")
    check_against_onnxruntime(model, feeds, session=session)
    (runner,) = session._runners.kept.values()
    ((variant,),) = runner._plans._variants.kept.values()
    assert {len(call.groups) for call in variant.executable._calls} == {1}


def test_short_waits_show_progress_once_they_add_up(monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE", 3600)
    assert list(progress.track([1], "Compiling", 1)) == [1] and not terminal.getvalue()
    monkeypatch.setattr(progress, "_began", progress._began - 3600)
    for _ in progress.track([1], "Compiling", 1):
        while "Compiling" not in terminal.getvalue() and time.monotonic() < progress._ended + 60:
            time.sleep(0.01)
    assert "Compiling" in terminal.getvalue()
