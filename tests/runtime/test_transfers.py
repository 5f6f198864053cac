import numpy as np
import pyopencl as cl
import pytest

from clinfer.runtime import transfers
from clinfer.runtime.devices import choose


@pytest.mark.seeds(24)
def test_pinned_transfers_keep_every_byte(case, monkeypatch):
    """Many writes are under way at once, some larger than the pinned memory, and their sources change at once."""
    monkeypatch.setattr(transfers, "_PIECE", 1024)
    monkeypatch.setattr(transfers, "_MOST_PINNED", 8192)
    queue, pinned, written = choose(None).queue, transfers.PinnedTransfers(), []
    for _ in range(40):
        data = case.generator.integers(0, 256, case.choice([1, 255, 1024, 3000, 8192, 20001]), np.uint8)
        written.append((cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, data.size), data.copy()))
        pinned.write(queue, written[-1][0], data)
        data[:] = 0
    for buffer, wanted in written:
        found = np.zeros_like(wanted)
        pinned.read(queue, buffer, found)
        np.testing.assert_array_equal(found, wanted)


def test_bytes_on_their_way_outlast_later_transfers(monkeypatch):
    monkeypatch.setattr(transfers, "_MOST_PINNED", 1024)
    queue, pinned = choose(None).queue, transfers.PinnedTransfers()
    buffer, arrivals = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 8), []
    for number in range(20):
        pinned.write(queue, buffer, np.full(8, number, np.uint8))
        arrivals.append(pinned.start_reading(queue, buffer, 8))
    assert [each()[0] for each in arrivals] == list(range(20))
