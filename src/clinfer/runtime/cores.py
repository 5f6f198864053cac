"""The cores that this process may use, which its affinity mask or a container's quota may make few."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas())])


@contextmanager
def threads(most: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """A thread for each core. Work that has not begun by the end is dropped, so that Ctrl-C is heard."""
    pool = ThreadPoolExecutor(min(count(), most or count()))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _quotas() -> list[float]:
    """In cores: those of its control groups and of the groups above them, in either version of that interface."""
    found = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError):  # a container sees only its own group, as the root
                quota, period = " ".join((_GROUPS / controllers / group / x).read_text() for x in files).split()
                if quota not in ("max", "-1"):
                    found.append(int(quota) / int(period))
    return found
