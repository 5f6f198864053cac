"""Joins the routes, the models and the gate."""

from collections.abc import Collection, Sequence

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response

from clinfer.llm.model import LanguageModel
from clinfer.server.access import Access
from clinfer.server.errors import RefusalError
from clinfer.server.gate import Gate
from clinfer.server.metrics import Metrics
from clinfer.server.routes import chat, completions, embeddings, messages, responses, status
from clinfer.server.serving import Catalogue

_POSTS = {
    "/v1/chat/completions": chat.answer,
    "/v1/completions": completions.answer,
    "/v1/responses": responses.answer,
    "/v1/embeddings": embeddings.answer,
    "/v1/messages": messages.answer,
    "/v1/messages/count_tokens": messages.count_tokens,
}
_GETS = {
    "/v1/models": status.models,
    "/v1/models/{name:path}": status.model,
    "/health": status.health,
    "/metrics": status.metrics,
}


def build(
    models: Sequence[LanguageModel], api_key: str | None, hosts: Collection[str], origins: Collection[str]
) -> FastAPI:
    app, access = FastAPI(openapi_url=None, redirect_slashes=False), Access(api_key, hosts, origins)
    app.state.metrics = Metrics()
    app.state.catalogue = Catalogue(models, app.state.metrics)
    for method, routes in ("POST", _POSTS), ("GET", _GETS):
        for path, route in routes.items():
            app.add_route(path, route, [method])
    app.add_exception_handler(HTTPException, _refuse)
    app.add_middleware(Gate, access, app.state.metrics)
    if access.origins:  # outside the gate, since a browser asks first without the key
        app.add_middleware(CORSMiddleware, access.origins, allow_methods=["GET", "POST"], allow_headers=["*"])
    return app


async def _refuse(request: Request, failure: Exception) -> Response:
    return RefusalError.of(failure).response(request.url.path)
