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
from clinfer.llm.cache import Cache, Lease
from clinfer.llm.request import Request
from clinfer.llm.sampling import Choice, Draw, Sampling
from clinfer.llm.step import MOST_SEQUENCES

_LOOKAHEAD = 4  # tokens that may be made before they are read


class Model(Protocol):
    """What the scheduler needs of the rest of the engine."""

    context: int
    chunk: int  # the most tokens of a prompt in one step
    cache: Cache

    def salt(self, length: int) -> bytes:
        """What the keys of a sequence of this length depend on besides its tokens."""

    def choose(self, works: list[Work], draws: list[Draw], following: Callable[[], list[Work]]) -> list[Choice]:
        """Runs a step. The draws are for its last rows.

        So that the device need not wait for the host, it may launch the `following` works on the tokens that it chose.
        """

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
        self._ahead: dict[Request, Work] = {}  # the step that is launched already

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
            # With nothing pending, an interrupt lost its token.
            if each.lease and not (each.pending and each.lease.salt == self._model.salt(len(each.tokens))):
                self._preempt(each)
        ahead, self._ahead = self._ahead, {}
        if any(each.lease is work.lease for each, work in ahead.items()):
            self._run(ahead)
            return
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
        return {oldest: work} if oldest and (work := self._reserve(oldest, active, self._model.chunk)) else {}

    def _replies(self, active: list[Request]) -> dict[Request, Work]:
        chosen: dict[Request, Work] = {}
        for each in active:
            if each.pending == 1 and len(chosen) < MOST_SEQUENCES and (work := self._reserve(each, active)):
                chosen[each] = work
        return chosen

    def _run(self, chosen: dict[Request, Work]) -> None:
        draws: list[tuple[Request | None, Draw]] = []
        for each, work in chosen.items():
            if each.lease is not work.lease:  # it has left a step that ran ahead
                draws.append((None, Draw(Sampling())))
                continue
            try:
                draws += [(each, draw) for draw in each.draws(work.lease.length + work.size)]
            except Error as refusal:  # of its constraint; the others go on in the next step
                each.failure = refusal
                return
        undone = [work for each, work in chosen.items() if each.lease is work.lease]

        def following() -> list[Work]:
            if len(undone) == len(chosen) and self._stay_together(chosen):
                self._advance(undone)
                undone.clear()
                with self._bookkeeping():
                    if all(self._model.cache.reserve(work.lease, 1) for work in chosen.values()):
                        self._ahead = chosen
            return list(self._ahead.values())

        choices = self._model.choose(list(chosen.values()), [draw for _, draw in draws], following)
        results = [(each, draw, choice) for (each, draw), choice in zip(draws, choices, strict=True) if each]
        failure = None
        if any(choice.token < 0 for _, _, choice in results) and not (failure := self._widen()):
            return
        for each, draw, choice in results:
            if choice.token < 0:
                each.failure = failure
            elif not each.failure:
                each.take(draw, choice)
        self._advance(undone)  # last, so that an interrupted step is only computed again

    def _stay_together(self, chosen: dict[Request, Work]) -> bool:
        """Whether the next step will be a token of just these, unless one ends."""
        others = (each for each in list(self._sequences) if each not in chosen)
        is_wanted = any(each.is_awaited and not (each.has_news or each.is_abandoned) for each in others)
        return not is_wanted and all(self._goes_along(each, coming=1) for each in chosen)

    def _goes_along(self, sequence: Request, coming: int = 0) -> bool:
        length = len(sequence.tokens) + coming
        is_over = sequence.is_abandoned or sequence.failure or length > self._model.context
        return not is_over and sequence.pending == 1 and length - sequence.read < _LOOKAHEAD

    def _reserve(self, own: Request, active: list[Request], chunk: int = 1) -> Work | None:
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
