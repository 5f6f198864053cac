from dataclasses import replace
from itertools import combinations

import pytest

from clinfer import compiler
from clinfer.compiler.planning import assign_slots
from clinfer.ir.graph import Graph
from clinfer.runtime import arena, devices
from tests import graphs


@pytest.mark.seeds(160)
def test_values_alive_together_never_share_a_slot(case):
    graph = Graph(tuple(graphs.random_graph(case, length=14)))
    outputs, launches = compiler.lower(graph, devices.target_for(devices.choose(None)))
    slots = assign_slots(launches, outputs)
    lives = {value: [n for n, each in enumerate(launches) if value in each.reads + each.writes] for value in slots}
    for a, b in combinations(slots, 2):
        assert slots[a] != slots[b] or lives[a][-1] < lives[b][0] or lives[b][-1] < lives[a][0]


def test_a_chain_needs_two_slots(case):
    x = case.input([4, 4])
    for _ in range(9):
        x = (x + 1).copy()
    outputs, launches = compiler.lower(Graph((x,)), devices.target_for(devices.choose(None)))
    assert len(set(assign_slots(launches, outputs).values())) == 2


def test_the_arena_splits_at_the_allocation_limit():
    device = devices.choose(None)
    small = arena.Arena(device.queue.context, replace(device.limits, largest_buffer=4096))
    places = small.place([3000, 1000, 3000])
    assert [(small.buffers.index(buffer), offset) for buffer, offset in places] == [(0, 0), (0, 3072), (1, 0)]
