"""Bodies on their way in, and JSON and server-sent events on their way out."""

import json
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from clinfer.llm.model import LanguageModel
from clinfer.server import limits
from clinfer.server.errors import RefusalError

Json: TypeAlias = dict[str, Any]
Stop: TypeAlias = Annotated[str, Field(max_length=limits.STOP_LENGTH)]
Stops: TypeAlias = Annotated[list[Stop], Field(max_length=limits.STOPS)]


class Shape(BaseModel):
    """A parameter that it does not list is refused. A null is the same as none."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: each for key, each in given.items() if each is not None} if isinstance(given, dict) else given

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls.model_validate_json(request.scope["body"].removeprefix(b"\xef\xbb\xbf"))


class Generating(Shape):
    """What all protocols share, with the filters that other local servers take too."""

    model: str | None = None
    stream: bool = False
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = None
    repetition_penalty: float | None = None
    # These change no result.
    metadata: Any = None
    user: Any = None
    service_tier: Any = None

    def sampling(self, model: LanguageModel) -> Json:
        given = self.model_dump(
            include={"temperature", "top_p", "top_k", "min_p", "repetition_penalty"}, exclude_none=True
        )
        return model.recommended_sampling | given | ({"top_k": 0} if self.top_k == -1 else {})


def effort_variables(effort: str | None) -> Json:
    """As chat templates name them."""
    if effort is None:
        return {}
    return {"enable_thinking": effort != "none", "reasoning_effort": "low" if effort in ("none", "minimal") else effort}


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def whole(body: Json) -> Response:
    return Response(_dumps(body), media_type="application/json")


async def streamed(events: AsyncIterator[Json], on_error: Callable[[RefusalError], Json], ending: str = "") -> Response:
    """It waits for the first event, so that an early failure still has its status."""
    first = await anext(events)

    async def lines() -> AsyncIterator[str]:
        try:
            yield _event(first)
            async for each in events:
                yield _event(each)
            yield ending
        except Exception as failure:
            yield _event(on_error(RefusalError.of(failure)))

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(lines(), media_type="text/event-stream", headers=headers)


def _event(body: Json) -> str:
    return (f"event: {body['type']}\n" if "type" in body else "") + f"data: {_dumps(body)}\n\n"


def _dumps(body: Json) -> str:
    """In ASCII, so that no client takes a character of a text for the end of a line."""
    return json.dumps(body, separators=(",", ":"))
