"""The models of a server, as its routes see them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import Request

from clinfer.errors import InputError, ModelError
from clinfer.llm.model import LanguageModel
from clinfer.llm.reply import Reply
from clinfer.server.batching import Batcher, Job
from clinfer.server.errors import RefusalError
from clinfer.server.metrics import Metrics

Made = TypeVar("Made")


class Served:
    def __init__(self, model: LanguageModel, metrics: Metrics) -> None:
        model.warm_up()
        self.model, self.name, self.created = model, model.name, int(time.time())
        self.embedder = ThreadPoolExecutor(1)  # so that a queue of embeddings holds up no thread that others need
        self._batcher = Batcher(model, metrics)

    async def prepare(self, make: Callable[[LanguageModel], Made]) -> Made:
        """In a thread, since templates, tokens and grammars take time."""
        try:
            return await asyncio.to_thread(make, self.model)
        except ModelError as failure:  # it cannot do what is asked, and a client's retry would not help
            raise InputError(str(failure)) from failure

    async def start(self, request: Request, make: Callable[[LanguageModel], list[Reply]]) -> Job:
        job = self._batcher.submit(await self.prepare(make))
        request.scope["cleanup"].callback(job.cancel)
        return job


class Catalogue:
    def __init__(self, models: Sequence[LanguageModel], metrics: Metrics) -> None:
        names = [each.name for each in models]
        if twice := next((each for each in names if names.count(each) > 1), None):
            raise InputError(f"two models have the name '{twice}'")
        self.all = {each.name: Served(each, metrics) for each in models}

    def find(self, name: str | None) -> Served:
        """A name is only ever looked up. With one model, any finds it."""
        if len(self.all) == 1:
            return next(iter(self.all.values()))
        if name not in self.all:
            raise RefusalError(
                404, f"no model is named {name!r:.80}: there are {', '.join(self.all)}", "model_not_found", "model"
            )
        return self.all[name]


def served(request: Request, name: str | None) -> Served:
    catalogue: Catalogue = request.app.state.catalogue
    return catalogue.find(name)
