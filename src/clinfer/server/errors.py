"""Errors, as each protocol spells them."""

import json
import logging
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from clinfer.errors import ContextError, Error, InputError

_KINDS = {
    401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large",
    429: "rate_limit_error", 500: "api_error",
}  # fmt: skip


class RefusalError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, parameter: str | None = None) -> None:
        self.status, self.message, self.code, self.parameter = status, message, code, parameter

    @classmethod
    def of(cls, failure: Exception) -> "RefusalError":
        if isinstance(failure, RefusalError):
            return failure
        if isinstance(failure, HTTPException):
            return cls(failure.status_code, failure.detail)
        if isinstance(failure, ValidationError):
            first = max(failure.errors(), key=lambda each: len(each["loc"]))  # of a union, the member that got furthest
            where = ".".join(str(each) for each in first["loc"] if "[" not in str(each))[:200]
            problem = "clinfer does not support this parameter" if first["type"] == "extra_forbidden" else first["msg"]
            return cls(400, f"{where or 'the body'}: {problem}", parameter=where or None)
        if isinstance(failure, InputError):
            return cls(400, str(failure), "context_length_exceeded" if isinstance(failure, ContextError) else None)
        if isinstance(failure, Error):
            return cls(500, str(failure))
        # Only where it happened, since its message might quote a prompt.
        logging.getLogger("clinfer.server").error(
            "a request failed with %s", type(failure).__name__, exc_info=(Exception, Exception(), failure.__traceback__)
        )
        return cls(500, "the server failed")

    def body(self, *, is_anthropic: bool) -> dict[str, Any]:
        kind = _KINDS.get(self.status, "invalid_request_error")
        if is_anthropic:
            return {"type": "error", "error": {"type": kind, "message": self.message}}
        kind = "server_error" if self.status == 500 else kind
        return {"error": {"message": self.message, "type": kind, "param": self.parameter, "code": self.code}}

    def response(self, path: str) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(self.status)
        body = json.dumps(self.body(is_anthropic="/v1/messages" in path))
        return Response(body, self.status, headers, "application/json")
