"""Who may use the server."""

import hmac
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from clinfer.server.errors import RefusalError


class Access:
    def __init__(self, api_key: str | None, hosts: Collection[str], origins: Collection[str]) -> None:
        self._key, self._hosts = api_key and api_key.strip().encode(), set(map(_name, hosts))
        self.origins = [each.rstrip("/").lower() for each in origins]

    def check(self, scope: Scope) -> None:
        """A page can reach a loopback address under a name of its own, so without a key the name matters too."""
        headers = Headers(scope=scope)
        if (origin := headers.get("origin")) is not None and not {origin.lower(), "*"} & set(self.origins):
            raise RefusalError(403, "this Origin is not admitted: see --allow-origin")
        if self._key:
            scheme, _, bearer = headers.get("authorization", "").partition(" ")
            given = bearer * (scheme.lower() == "bearer"), headers.get("x-api-key", "")
            is_right = any(hmac.compare_digest(each.strip().encode("latin-1"), self._key) for each in given)
            if not (is_right or scope["path"].removeprefix(scope.get("root_path", "")) == "/health"):
                raise RefusalError(401, "the API key is missing or wrong", "invalid_api_key")
        elif (name := _name(headers.get("host", ""))) not in self._hosts and not is_loopback(name):
            raise RefusalError(403, "this Host is not admitted: see --allow-host")
        elif (own := scope.get("server")) and own[1] is not None and not is_loopback(own[0]):
            raise RefusalError(403, "a server without an API key answers only on a loopback address")


def is_loopback(name: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(name)
        return bool((getattr(address, "ipv4_mapped", None) or address).is_loopback)
    return name == "localhost"


def _name(host: str) -> str:
    """Without its port."""
    with suppress(ValueError):
        if "@" not in host:
            return urlsplit(f"//{host}").hostname or ""
    return ""
