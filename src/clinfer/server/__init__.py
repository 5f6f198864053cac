"""Language models behind OpenAI's and Anthropic's protocols."""

import os
from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING

from clinfer.errors import Error, InputError
from clinfer.llm.model import LanguageModel

if TYPE_CHECKING:
    from fastapi import FastAPI


def app(
    *models: LanguageModel | str | os.PathLike[str], api_key: str | None = None, hosts: Collection[str] = (),
    origins: Collection[str] = (),
) -> "FastAPI":  # fmt: skip
    """An ASGI application, once the models are warm.

    Without an `api_key`, it answers only on a loopback address, and only to a loopback name or one of `hosts`. Of web
    pages it admits only those from `origins`.
    """
    require_libraries()
    from clinfer.server.application import build

    if not models:
        raise InputError("a server needs a model")
    if api_key is not None and not api_key.strip():
        raise InputError("the API key is empty")
    if isinstance(hosts, str) or isinstance(origins, str):
        raise InputError("hosts and origins must be lists")
    opened = [each if isinstance(each, LanguageModel) else LanguageModel(each) for each in models]
    return build(opened, api_key, hosts, origins)


def require_libraries() -> None:
    for name in "fastapi", "prometheus_client", "uvicorn":
        if not find_spec(name):
            raise Error(f"the server needs the {name} package: pip install 'clinfer[serve]'")
