"""A request's tokens, as their reader sees them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

from clinfer.llm.request import Request
from clinfer.llm.scheduler import Scheduler


class Stream(Iterator[int]):
    """It computes as it is read, until the context is full. Each read takes place within `using()`."""

    def __init__(
        self, request: Request, scheduler: Scheduler, using: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        self.request, self._scheduler, self._using = request, scheduler, using

    @property
    def is_ready(self) -> bool:
        """Whether a read needs no step."""
        return self.request.has_news or self._is_over

    def __next__(self) -> int:
        own = self.request
        try:
            if self._is_over:
                raise StopIteration
            if not own.has_news:
                with self._using():
                    while not own.has_news:
                        self._scheduler.step_for([own])
            own.is_awaited = False
            if own.failure and own.read == len(own.tokens):
                raise own.failure
        except BaseException:
            self.close()
            raise
        own.read += 1
        return own.tokens[own.read - 1]

    def close(self) -> None:
        """The garbage collector may get here in mid-step, so the next step does the rest."""
        self.request.is_abandoned = True

    __del__ = close

    @property
    def _is_over(self) -> bool:
        return self.request.is_abandoned or self.request.read > self._scheduler.context
