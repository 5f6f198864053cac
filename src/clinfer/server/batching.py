"""Continuous batching: one thread steps all of a model's replies, and hands what they say to the event loop."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from clinfer.llm.chat.parser import Delta
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.llm.step import MOST_SEQUENCES
from clinfer.server import limits
from clinfer.server.errors import RefusalError
from clinfer.server.metrics import Metrics

# Seconds between deliveries. Sending each token of each reply alone would take the interpreter from the steps.
_PACE = 0.04


class Update(NamedTuple):
    number: int  # of the reply, in its job
    deltas: list[Delta]
    tokens: slice  # of its ids
    is_last: bool


class Job:
    """The replies of one request."""

    def __init__(self, replies: Sequence[Reply]) -> None:
        self.replies, self.loop, self.began = replies, asyncio.get_running_loop(), time.monotonic()
        self.arrivals = asyncio.Queue[Update | Exception]()
        self.is_cancelled = False

    def cancel(self) -> None:
        self.is_cancelled = True

    async def updates(self) -> AsyncIterator[Update]:
        """A reply's first comes with its first token."""
        left = len(self.replies)
        while left:
            if isinstance(update := await self.arrivals.get(), Exception):
                raise update
            left -= update.is_last
            yield update


@dataclass(eq=False)
class _Entry:
    job: Job
    number: int
    reply: Reply
    deltas: list[Delta]
    sent: int | None = None  # tokens
    failure: Exception | None = None


class Batcher:
    def __init__(self, model: LanguageModel, metrics: Metrics) -> None:
        self._model, self._lock = model, threading.Lock()
        self._entries: list[_Entry] = []  # the oldest first; the thread lives while there are any
        self._tokens = {kind: metrics.tokens.labels(model.name, kind) for kind in ("prompt", "cached", "generated")}
        self._first_token = metrics.first_token.labels(model.name)
        metrics.replies.labels(model.name, "running").set_function(lambda: len(self._entries[:MOST_SEQUENCES]))
        metrics.replies.labels(model.name, "waiting").set_function(lambda: len(self._entries[MOST_SEQUENCES:]))

    def submit(self, replies: Sequence[Reply]) -> Job:
        job = Job(replies)
        with self._lock:
            if len(self._entries) + len(replies) > limits.REPLIES:
                raise RefusalError(429, f"the model has {len(self._entries)} replies to make already")
            if not self._entries:
                threading.Thread(target=self._work, name="clinfer batcher").start()
            self._entries += (_Entry(job, number, reply, []) for number, reply in enumerate(replies))
        return job

    def _work(self) -> None:
        delivered = 0.0
        while running := self._running():
            try:
                self._model.step([each.reply for each in running])
            except Exception as failure:  # of the device, so it is nobody's own
                for each in running:
                    each.failure = failure
            for each in running:
                try:
                    while not each.failure and not each.reply.is_over and each.reply.stream.is_ready:
                        each.deltas += each.reply.advance()
                except Exception as failure:
                    each.failure = failure
            if is_due := time.monotonic() - delivered > _PACE:
                delivered = time.monotonic()
            self._deliver([each for each in running if _has_news(each, is_due=is_due)])

    def _running(self) -> list[_Entry]:
        with self._lock:
            for each in self._entries:
                if each.failure or each.job.is_cancelled:
                    each.reply.close()
            self._entries = [each for each in self._entries if not each.reply.is_over]
            return self._entries[:MOST_SEQUENCES]

    def _deliver(self, entries: list[_Entry]) -> None:
        parcels = defaultdict[asyncio.AbstractEventLoop, list[tuple[Job, Update | Exception]]](list)
        for each in entries:
            reply, tokens = each.reply, slice(each.sent or 0, len(each.reply.ids))
            if each.sent is None and not each.failure:
                self._first_token.observe(time.monotonic() - each.job.began)
                self._tokens["prompt"].inc(len(reply.prompt))
                self._tokens["cached"].inc(reply.cached)
            self._tokens["generated"].inc(tokens.stop - tokens.start)
            update = each.failure or Update(each.number, _joined(each.deltas), tokens, reply.is_over)
            parcels[each.job.loop].append((each.job, update))
            each.deltas, each.sent = [], tokens.stop
        for loop, parcel in parcels.items():
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(_arrive, parcel)


def _has_news(entry: _Entry, *, is_due: bool) -> bool:
    is_first = entry.sent is None
    return bool(
        entry.failure or entry.reply.is_over or (len(entry.reply.ids) > (entry.sent or 0) and (is_due or is_first))
    )


def _joined(deltas: list[Delta]) -> list[Delta]:
    """Neighbouring texts of one kind become one."""
    found: list[Delta] = []
    for delta in deltas:
        ((key, part),) = delta.items()
        if found and key in found[-1] and isinstance(part, str):
            found[-1] = {key: found[-1][key] + part}
        else:
            found.append(delta)
    return found


def _arrive(parcel: list[tuple[Job, Update | Exception]]) -> None:
    for job, update in parcel:
        job.arrivals.put_nowait(update)
