"""The scheduler and the cache, over a stand-in for the device whose "keys" are checksums of prefixes."""

import itertools
import random
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clinfer.errors import DeviceError
from clinfer.llm import batch
from clinfer.llm.cache import BLOCK, Cache, Pool
from clinfer.llm.request import Request
from clinfer.llm.sampling import Choice
from clinfer.llm.scheduler import Scheduler
from clinfer.llm.stream import Stream

WINDOWS = None, 24


def checksums(tokens):
    return list(itertools.accumulate(tokens, lambda last, token: zlib.crc32(bytes([token]), last), initial=0))[1:]


def following(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(checksums(tokens)[-1] % 3)
    return tokens[len(prompt) :]


class Model:
    context, chunk, runs_ahead, ahead = 700, 512, False, None

    def __init__(self, blocks, states=0):
        self.blocks, self.most_states, self.steps = blocks, states, []
        self.forget()

    def forget(self):
        self.memory, self.states = {window: {} for window in WINDOWS}, {}
        states = Pool(self.most_states, lambda _: None, 4) if self.most_states else None
        self.cache = Cache({window: Pool(self.blocks, lambda _: None) for window in WINDOWS}, states)

    def salt(self, length):
        return b""

    def choose(self, works, draws, following):
        if works[0] is not self.ahead:
            self.run(works)
        tokens = [checksums(draw.tokens or [0])[-1] % 3 for draw in draws]
        if self.runs_ahead and (later := following()):
            self.run([x._replace(tokens=[*x.tokens, token]) for x, token in zip(later, tokens, strict=True)])
            self.ahead = later[0]
        return list(map(Choice, tokens))

    def run(self, works):
        """Writes and reads where the packed batch says, and checks that each token sees its own past."""
        numbers, widths = batch.pack(works, batch.Layout(WINDOWS, False, True))
        rows = [(n, work.lease.length + at) for n, work in enumerate(works) for at in range(work.size)]
        fields, wanted = numbers[: 7 * len(rows)].reshape(7, -1), [checksums(work.tokens) for work in works]
        tables = np.split(numbers[7 * len(rows) :], [len(works) * widths[0]])
        for window, slots, ends, table in zip(WINDOWS, fields[3::2], fields[4::2], tables, strict=True):
            assert slots.max() < self.blocks * BLOCK
            memory = self.memory[window]
            memory.update(zip(slots.tolist(), (wanted[n][at] for n, at in rows), strict=True))
            places = (table.reshape(len(works), -1, 1) * BLOCK + np.arange(BLOCK)).reshape(len(works), -1).tolist()
            for (n, at), end in zip(rows, ends, strict=True):
                seen = [memory[each] for each in places[n][:end][-(window or end) :]]
                assert seen == wanted[n][: at + 1][-(window or at + 1) :]
        for work, sums in zip(works, wanted, strict=True) if self.most_states else ():
            assert not work.lease.length or self.states[work.lease.state] == sums[work.lease.length - 1]
            assert work.lease.state not in work.lease.coming.values()
            self.states |= {slot: sums[length - 1] for length, slot in work.lease.coming.items()}
        self.steps.append(len(rows))


@pytest.fixture(params=[False, True], ids=["in_step", "ahead"], autouse=True)
def runs_ahead(request, monkeypatch):
    monkeypatch.setattr(Model, "runs_ahead", request.param)
    return request.param


def start(scheduler, prompt):
    return Stream(Request(list(prompt)), scheduler)


def prompts(generator, count):
    stems = [generator.choices(range(3), k=600) for _ in range(2)]
    lengths = (generator.choice([0, 15, 16, 31, 50, 100, 100, 540]) for _ in range(count))
    return [generator.choice(stems)[:each] + generator.choices(range(3), k=generator.randint(1, 3)) for each in lengths]


@pytest.mark.parametrize("blocks, states", [(40, 0), (1000, 0), (40, 100), (1000, 2), (1000, 5)])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled
def test_replies_that_are_read_and_left_in_any_order(seed, blocks, states):
    generator, scheduler = random.Random(seed), Scheduler(Model(blocks, states))
    waiting, reading = prompts(generator, 16), []
    while waiting or reading:
        if waiting and (not reading or generator.random() < 0.1):
            prompt = waiting.pop()
            reading.append((start(scheduler, prompt), following(prompt, generator.randint(1, 30))))
        tokens, wanted = chosen = generator.choice(reading)
        assert next(tokens) == wanted.pop(0)
        if not wanted:
            reading.remove(chosen)


@pytest.mark.parametrize("blocks", [40, 1000])
def test_threads(blocks):
    scheduler, asked = Scheduler(Model(blocks)), prompts(random.Random(0), 24)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda prompt: list(itertools.islice(start(scheduler, prompt), 20)), asked))
    assert found == [following(prompt, 20) for prompt in asked]


def test_a_prefix_is_computed_once(runs_ahead):
    scheduler = Scheduler(model := Model(1000))
    replies = [start(scheduler, [1] * 100 + [n]) for n in range(3)]
    list(itertools.islice(zip(*replies, strict=True), 3))
    assert model.steps == [101, 5, 5, 3, 3] + [3] * runs_ahead


def test_a_reply_that_nobody_reads_soon_stops(runs_ahead):
    scheduler = Scheduler(model := Model(1000))
    unread, read = start(scheduler, [0, 1]), start(scheduler, [1, 2])
    next(unread)
    list(itertools.islice(read, 8))
    assert model.steps == [2, 2, 2, 2, 2, 2, 1, 1, 1] + [1] * runs_ahead


def test_a_sequence_too_long_for_the_cache_fails_alone():
    scheduler = Scheduler(Model(4))
    short = start(scheduler, [0, 1])
    found = [next(short)]
    with pytest.raises(DeviceError, match="no room"):
        next(start(scheduler, [1] * 70))
    assert found + list(itertools.islice(short, 9)) == following([0, 1], 10)


def test_an_interrupt_in_the_bookkeeping_loses_only_time(monkeypatch):
    scheduler = Scheduler(Model(1000))
    other = start(scheduler, [1] * 40)
    found = [next(other)]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Pool, "publish", interrupt)
        next(start(scheduler, [1] * 70))
    assert found + list(itertools.islice(other, 30)) == following([1] * 40, 31)


@pytest.mark.parametrize("states", [0, 5])
def test_an_interrupt_that_loses_a_steps_tokens_loses_only_time(monkeypatch, states):
    scheduler = Scheduler(Model(1000, states))
    other, own = start(scheduler, [1] * 40), start(scheduler, [2] * 9)
    found = [next(other), next(own), next(other), next(own)][::2]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Request, "take", interrupt)
        next(own)
    assert found + list(itertools.islice(other, 30)) == following([1] * 40, 32)
