"""What every request passes: the check of access, the limits, and a watch for a client that leaves."""

import asyncio
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clinfer.server import limits
from clinfer.server.access import Access
from clinfer.server.errors import RefusalError
from clinfer.server.metrics import Metrics


class Gate:
    """A route finds the whole body in `scope["body"]`. What it adds to `scope["cleanup"]` runs however it ends."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics, self._posts = app, access, metrics, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        status, is_post = None, scope["method"] == "POST"

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self._posts += is_post
        try:
            self._access.check(scope)
            if is_post and self._posts > limits.REQUESTS:
                raise RefusalError(429, f"the server has {limits.REQUESTS} requests already")
            if (body := await _read(scope, receive) if is_post else b"") is not None:
                with ExitStack() as cleanup:
                    await self._until_left({**scope, "body": body, "cleanup": cleanup}, receive, noting)
        except Exception as failure:
            refusal = RefusalError.of(failure)
            if status is None:
                await refusal.response(scope["path"])(scope, receive, noting)
        finally:
            self._posts -= is_post
            self._metrics.requests.labels(str(status or 499)).inc()

    async def _until_left(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def never() -> Message:
            return await asyncio.Future()

        answering, watching = asyncio.ensure_future(self._app(scope, never, send)), asyncio.create_task(watch())
        try:
            await asyncio.wait([answering, watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            answering.cancel()
            watching.cancel()
        if answering.done():
            answering.result()


async def _read(scope: Scope, receive: Receive) -> bytes | None:
    """None if the client has left."""
    declared, body = Headers(scope=scope).get("content-length", ""), bytearray()
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            while max(len(body), int(declared) if declared.isdecimal() else 0) <= limits.BODY_BYTES:
                if (message := await receive())["type"] == "http.disconnect":
                    return None
                body += message.get("body", b"")
                if not message.get("more_body") and len(body) <= limits.BODY_BYTES:
                    return bytes(body)
    except TimeoutError:
        raise RefusalError(408, f"the body took more than {limits.BODY_SECONDS} s") from None
    raise RefusalError(413, f"the body has more than {limits.BODY_BYTES:,} bytes")
