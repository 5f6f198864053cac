"""`clinfer serve`"""

import signal
import socket
from contextlib import ExitStack
from typing import Annotated

import typer

from clinfer import server
from clinfer.cli import options
from clinfer.cli.terminal import say
from clinfer.errors import InputError
from clinfer.llm.model import LanguageModel


def serve(
    models: Annotated[list[str], typer.Argument(help="GGUF files, folders or hf: names.", metavar="MODEL...")],
    host: Annotated[str, typer.Option(help="The address. Any but a loopback one needs --api-key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    api_key: Annotated[str | None, typer.Option(envvar="CLINFER_API_KEY", help="What clients must send.")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="A name that clients may use without a key.")] = None,
    allow_origin: Annotated[list[str] | None, typer.Option(help="A web page's origin to admit.")] = None,
    context: options.Context = None,
    quantize: options.Quantize = None,
    precision: options.Precision = None,
    device: options.DeviceNames = None,
) -> None:
    """Serve language models over OpenAI's and Anthropic's protocols."""
    server.require_libraries()
    import uvicorn

    from clinfer.server.access import is_loopback

    if not (api_key and api_key.strip()) and not is_loopback(host):
        raise InputError(f"anyone who can reach {host} could use the server, so it needs --api-key or CLINFER_API_KEY")
    with ExitStack() as stack:
        listener = stack.enter_context(_listener(host, port))  # first, so that a port in use fails at once
        opened = [
            stack.enter_context(LanguageModel(x, device or None, context, quantize, precision or "fp16"))
            for x in models
        ]
        app = server.app(*opened, api_key=api_key, hosts=allow_host or (), origins=allow_origin or ())
        running = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", access_log=False, ws="none", proxy_headers=False)
        )
        # uvicorn finishes what is running, and then raises the signal again for the handler that it found.
        signal.signal(signal.SIGTERM, lambda *_: setattr(running, "should_exit", True))
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
        say(f"Serving {', '.join(each.name for each in opened)} at {address}")
        running.run([listener])


def _listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as failure:
        raise InputError(f"cannot listen on {host}, port {port}: {failure.strerror}") from failure
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
    return listener
