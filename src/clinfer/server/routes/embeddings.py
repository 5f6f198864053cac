"""POST /v1/embeddings"""

import asyncio
import base64
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from clinfer.errors import InputError
from clinfer.server import limits
from clinfer.server.serving import served
from clinfer.server.wire import Json, Shape, whole

_SHARE = 128  # texts at a time, so that other requests get their turns, and a client that leaves stops the rest


class _Body(Shape):
    input: str | list[str] | list[int] | list[list[int]]
    model: str | None = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
    user: Any = None


async def answer(request: Request) -> Response:
    body = _Body.of(request)
    own, data = served(request, body.model), list[Json]()
    is_one = isinstance(body.input, str) or not body.input or isinstance(body.input[0], int)
    given: list[Any] = [body.input] if is_one else list(body.input)
    if len(given) > limits.TEXTS_TO_EMBED:
        raise InputError(f"input has {len(given)} texts, and the limit is {limits.TEXTS_TO_EMBED}")
    texts = await own.prepare(lambda model: model.tokenize_to_embed(given))
    for first in range(0, len(texts), _SHARE):
        vectors = await asyncio.wrap_future(own.embedder.submit(own.model.embed, texts[first : first + _SHARE]))
        if body.dimensions not in (None, vectors.shape[1]):
            raise InputError(f"dimensions must be the model's own {vectors.shape[1]}")
        for index, each in enumerate(vectors.astype("<f4"), first):
            vector = each.tolist() if body.encoding_format == "float" else base64.b64encode(each.tobytes()).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
    usage = dict.fromkeys(["prompt_tokens", "total_tokens"], sum(map(len, texts)))
    return whole({"object": "list", "model": own.name, "data": data, "usage": usage})
