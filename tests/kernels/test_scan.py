import pytest

from clinfer.nn import scans


@pytest.mark.seeds(64)
def test_running_totals(case, schedule, monkeypatch):
    monkeypatch.setattr(scans, "_CHUNK", case.choice([2, 256]))
    x = case.operand([case.size(), case.size() * 2], case.choice(["float32", "int64"]))
    options = {"exclusive": case.random() < 0.5, "reverse": case.random() < 0.5}
    case.check(scans.cumulative(case.choice(["add", "add", "mul"]), x, case.randrange(2), **options))
