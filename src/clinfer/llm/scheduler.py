"""Decides which sequences each step computes, and who gives way when the cache is full.

It has no thread of its own: whoever waits for a token runs the steps, for everybody. A sequence that nobody waits
for goes along for a few tokens, so replies that are read in turn share their steps too.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from clinfer.errors import DeviceError, Error
from clinfer.llm.batch import Work
from clinfer.llm.budget import CHUNK
from clinfer.llm.cache import Cache, Lease
from clinfer.llm.request import Request
from clinfer.llm.sampling import Choice, Draw
from clinfer.llm.step import MOST_SEQUENCES

_LOOKAHEAD = 4  # tokens that may be made before they are read


class Model(Protocol):
    """What the scheduler needs of the rest of the engine."""

    context: int
    cache: Cache

    def salt(self, length: int) -> bytes:
        """What the keys of a sequence of this length depend on besides its tokens."""

    def choose(self, works: list[Work], draws: list[Draw]) -> list[Choice]:
        """Runs a step. The draws are for its last rows."""

    def forget(self) -> None:
        """Starts a new cache."""

    def widen(self) -> Error | None:
        """Goes on with a wider range of numbers and a new cache, or else gives the error to raise."""


class Scheduler:
    def __init__(self, model: Model) -> None:
        self._model, self.context = model, model.context
        self._sequences: dict[Request, None] = {}  # the oldest first
        self._changed = threading.Condition()
        self._queue: list[object] = []  # for the turn, which the first has
        self._was_prompt = False

    @contextmanager
    def turn(self, unless: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Waits to have the model alone, or for a condition."""
        ticket = object()
        try:
            with self._changed:
                self._queue.append(ticket)
                self._changed.wait_for(lambda: unless() or self._queue[0] is ticket)
            yield
        finally:
            with self._changed:
                self._queue = [each for each in self._queue if each is not ticket]
                self._changed.notify_all()

    def step_for(self, wanted: Sequence[Request]) -> None:
        """Waits for a step, or runs it, unless one of these has news."""

        def has_news() -> bool:
            return any(each.has_news for each in wanted)

        for each in wanted:
            each.is_awaited = True
            self._sequences.setdefault(each)
        with self.turn(unless=has_news):
            if not has_news():
                self._step()

    def read(self, texts: list[list[int]], chunk: int, use: Callable[[int, list[Work]], bool]) -> None:
        """Reads texts together, with no prefix and before all others. Only a single one may be longer than a chunk.

        `use` runs each step, given the number of its first text, and tells whether the results are finite.
        """
        group = [Request(each, is_awaited=True) for each in texts]
        with self.turn():
            try:
                self._sequences |= dict.fromkeys(group)
                while left := [each for each in group if not each.is_abandoned]:
                    self._reap()
                    works: list[Work] = []
                    for each in left:
                        each.lease = each.lease or Lease(self._model.salt(len(each.tokens)))
                        with self._bookkeeping():
                            if not (work := self._reserve(each, left, chunk)):
                                break
                        works.append(work)
                    if not works:
                        raise self._no_room(left[0])
                    if use(len(group) - len(left), works):
                        self._advance(works)
                        for each in left:
                            each.is_abandoned = not each.pending
                    elif failure := self._widen():
                        raise failure
            finally:
                for each in group:
                    each.is_abandoned = True

    def _step(self) -> None:
        """A chunk of the oldest prompt and a token of every reply take turns."""
        self._reap()
        # Readers change these at any time, so a step goes by what it saw first.
        awaited = dict.fromkeys(each for each in list(self._sequences) if each.is_awaited and not each.has_news)
        if not awaited:  # they were closed meanwhile
            return
        for each in list(self._sequences):
            if each.lease and each.lease.salt != self._model.salt(len(each.tokens)):
                self._preempt(each)
        active = [each for each in list(self._sequences) if each in awaited or self._goes_along(each)]
        is_decoding_due = self._was_prompt and any(each.pending == 1 for each in awaited)
        for reads_prompt in (False, True) if is_decoding_due else (True, False):
            with self._bookkeeping():
                chosen = self._prompt(awaited, active) if reads_prompt else self._replies(active)
            if chosen:
                self._was_prompt = reads_prompt
                self._run(chosen)
                return
        oldest = next(iter(awaited))
        oldest.failure = self._no_room(oldest)

    def _prompt(self, awaited: Iterable[Request], active: list[Request]) -> dict[Request, Work]:
        oldest = next((each for each in awaited if each.pending > 1), None)
        return {oldest: work} if oldest and (work := self._reserve(oldest, active)) else {}

    def _replies(self, active: list[Request]) -> dict[Request, Work]:
        chosen: dict[Request, Work] = {}
        for each in active:
            if each.pending == 1 and len(chosen) < MOST_SEQUENCES and (work := self._reserve(each, active)):
                chosen[each] = work
        return chosen

    def _run(self, chosen: dict[Request, Work]) -> None:
        draws: list[tuple[Request, Draw]] = []
        for each, work in chosen.items():
            try:
                draws += [(each, draw) for draw in each.draws(work.lease.length + work.size)]
            except Error as refusal:  # of its constraint; the others go on in the next step
                each.failure = refusal
                return
        choices = self._model.choose(list(chosen.values()), [draw for _, draw in draws])
        failure = None
        if any(each.token < 0 for each in choices) and not (failure := self._widen()):
            return
        for (each, draw), choice in zip(draws, choices, strict=True):
            if choice.token < 0:
                each.failure = failure
            elif not each.failure:
                each.take(draw, choice)
        self._advance(list(chosen.values()))  # last, so that an interrupted step is only computed again

    def _goes_along(self, sequence: Request) -> bool:
        is_over = sequence.is_abandoned or sequence.failure or len(sequence.tokens) > self._model.context
        return not is_over and sequence.pending == 1 and len(sequence.tokens) - sequence.read < _LOOKAHEAD

    def _reserve(self, own: Request, active: list[Request], chunk: int = CHUNK) -> Work | None:
        """Takes room from idle sequences, and then from younger ones. They are computed again when their turn comes."""
        cache = self._model.cache
        lease = own.lease = own.lease or cache.match(own.settled, self._model.salt(len(own.tokens)))
        own.cached = lease.length if own.cached is None else own.cached
        work = Work(own.tokens, lease, min(own.pending, chunk))
        while not cache.reserve(lease, work.size):
            holders = [each for each in list(self._sequences) if each.lease]
            idle = [each for each in holders if each not in active]
            if not (victims := idle or holders[holders.index(own) + 1 :]):
                return None
            self._preempt(victims[-1])
        return work

    def _advance(self, works: list[Work]) -> None:
        with self._bookkeeping():
            for work in works:
                self._model.cache.advance(work.lease, work.tokens, work.size)

    def _preempt(self, sequence: Request) -> None:
        with self._bookkeeping():
            if sequence.lease:
                self._model.cache.release(sequence.lease)
            sequence.lease = None

    def _reap(self) -> None:
        for each in list(self._sequences):
            if each.is_abandoned:
                self._preempt(each)
                del self._sequences[each]

    def _widen(self) -> Error | None:
        with self._bookkeeping():
            if not (failure := self._model.widen()):
                self._drop_leases()
            return failure

    @contextmanager
    def _bookkeeping(self) -> Iterator[None]:
        """Books that an interrupt or a lack of memory left half done could give one reply another's keys."""
        try:
            yield
        except BaseException:
            self._drop_leases()
            self._model.forget()
            raise

    def _drop_leases(self) -> None:
        for each in list(self._sequences):
            each.lease = None

    def _no_room(self, sequence: Request) -> Error:
        return DeviceError(f"the device has no room for the keys and values of {len(sequence.tokens)} tokens")
