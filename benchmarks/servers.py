"""Servers in processes of their own, on the loopback address, and requests to them."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

_PATIENCE = 600  # seconds


class Server(NamedTuple):
    process: subprocess.Popen
    port: int

    @contextmanager
    def request(self, route: str, body: Any = None) -> Iterator[http.client.HTTPResponse]:
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE)) as connection:
            connection.request("GET" if body is None else "POST", route, data, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                yield response


def events(response: http.client.HTTPResponse) -> Iterator[dict[str, Any]]:
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


@contextmanager
def clinfer_serve(*arguments: object, **environment: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "clinfer", "serve", "--port", "0", *map(str, arguments)]
    with _running(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        yield Server(process, int(process.stdout.readline().rpartition(":")[2].removesuffix("/v1\n")))


@contextmanager
def llama_server(path: Path, clients: int, context: int) -> Iterator[Server]:
    """Whichever is on the PATH, on all cores of the CPU."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"-m": path, "--host": "127.0.0.1", "--port": port, "-np": clients, "-c": clients * context}
    options |= {"-t": os.cpu_count(), "--device": "none"}
    command = ["llama-server", *(str(each) for pair in options.items() for each in pair)]
    with _running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        server = Server(process, port)
        while process.poll() is None and not _is_ready(server):
            time.sleep(0.1)
        yield server


def _is_ready(server: Server) -> bool:
    with suppress(ConnectionError), server.request("/health") as response:
        return response.status == 200
    return False


@contextmanager
def _running(command: list[str], **options: Any) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()
