"""GET /v1/models, /health and /metrics"""

from datetime import UTC, datetime

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import Response

from clinfer.server.serving import Served, served
from clinfer.server.wire import Json, whole


async def models(request: Request) -> Response:
    listed = list(map(_described, request.app.state.catalogue.all.values()))
    pages = {"has_more": False, "first_id": listed[0]["id"], "last_id": listed[-1]["id"]}
    return whole({"object": "list", "data": listed, **pages})


async def model(request: Request) -> Response:
    return whole(_described(served(request, request.path_params["name"])))


async def health(request: Request) -> Response:
    return whole({"status": "ok"})


async def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _described(own: Served) -> Json:
    """With the fields of both protocols, and the context under the name that vLLM's clients look for."""
    return {
        "id": own.name, "object": "model", "created": own.created, "owned_by": "clinfer",
        "max_model_len": own.model.context, "max_input_tokens": own.model.context, "lifecycle": "active",
        "type": "model", "display_name": own.name, "created_at": datetime.fromtimestamp(own.created, UTC).isoformat(),
    }  # fmt: skip
