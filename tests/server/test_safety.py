"""Who is admitted, the limits, clients that leave, and failures."""

import asyncio
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading

import openai
import pytest

import clinfer
from clinfer.errors import DeviceError, InputError
from clinfer.llm.loaded import Loaded
from clinfer.server import limits
from tests.llm.tools import ASK
from tests.server.running import in_process, in_thread

LONG = {"model": "any", "prompt": "a", "max_tokens": 8000}


def sent(server, body, length=None):
    """A connection on which a request is under way."""
    data, connection = json.dumps(body).encode(), socket.create_connection(("127.0.0.1", server.port), 60)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(data)}\r\n\r\n"
    connection.sendall(head.encode() + data)
    return connection


@pytest.fixture
def held(monkeypatch):
    """Steps wait for this to be set."""
    event, choose = threading.Event(), Loaded.choose
    monkeypatch.setattr(Loaded, "choose", lambda *arguments: event.wait(60) and choose(*arguments))
    yield event
    event.set()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        *[({"Host": each}, 200) for each in ("localhost:1", "LOCALHOST", "[::1]:8000", "127.0.0.1")],
        *[({"Host": each}, 403) for each in ("a.example", "localhost.a.example", "a.example@localhost", "[")],
        *[({"Origin": each}, 403) for each in ("https://a.example", "null", "http://localhost:3000")],
    ],
    ids=str,
)
def test_a_web_page_cannot_use_it(server, headers, status):
    assert server.http.post("/v1/completions", json={"prompt": "a"}, headers=headers).status_code == status


def test_chosen_hosts_and_origins(model):
    with in_thread(model, hosts=["box.example"], origins=["https://a.example"]) as server:
        headers = {"Host": "box.example:8000", "Origin": "https://a.example"}
        found = server.http.get("/v1/models", headers=headers)
        asking = server.http.options("/v1/messages", headers=headers | {"Access-Control-Request-Method": "POST"})
        for each in found, asking:
            assert (each.status_code, each.headers["Access-Control-Allow-Origin"]) == (200, "https://a.example")
        assert server.http.get("/v1/models", headers={"Origin": "https://b.example"}).status_code == 403


def test_a_key(model):
    with in_thread(model, api_key="secret") as server:
        assert server.openai.models.list().data and server.anthropic.models.list().data
        assert [server.http.get(each).status_code for each in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
        with pytest.raises(openai.AuthenticationError):
            server.openai.with_options(api_key="secre").models.list()


def test_another_address_needs_a_key(model):
    messages, headers = [], [(b"host", b"localhost")]
    scope = {"type": "http", "method": "GET", "path": "/health", "headers": headers, "server": ("192.0.2.1", 80)}

    async def send(message):
        messages.append(message)

    asyncio.run(clinfer.server.app(model)(scope, None, send))
    assert messages[0]["status"] == 403
    command = [sys.executable, "-m", "clinfer", "serve", "absent", "--host", "0.0.0.0"]
    assert "needs --api-key" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_name_is_only_looked_up(model, folder, tmp_path):
    with in_thread(model, shutil.copytree(folder, tmp_path / "other")) as server:
        assert server.openai.completions.create(model="other", prompt="a").model == "other"
        with pytest.raises(openai.NotFoundError, match="scripted, other"):
            server.openai.completions.create(model=str(folder), prompt="a")
    with pytest.raises(InputError, match="two models"):
        clinfer.server.app(model, model)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b"[" * 10**5, b'{"prompt": "\\ud800"}', b'{"prompt": [1e999]}'],
    ids=lambda x: ascii(x[:20]),
)
def test_bad_bodies(server, body):
    found = server.http.post("/v1/completions", content=body)
    assert (found.status_code, found.json()["error"]["type"]) == (400, "invalid_request_error")


def test_unknown_routes(server):
    found = server.http.get("/v1/files"), server.http.get("/v1/completions")
    assert [(each.status_code, "error" in each.json()) for each in found] == [(404, True), (405, True)]


def test_a_large_body_is_refused_unread(server, monkeypatch):
    with sent(server, {}, limits.BODY_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    monkeypatch.setattr(limits, "BODY_BYTES", 100)
    assert server.http.post("/v1/completions", content=iter([b" " * 60] * 2)).status_code == 413


@pytest.mark.parametrize("limit", ["REQUESTS", "REPLIES"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(server, monkeypatch, held, limit, stream):
    monkeypatch.setattr(limits, limit, 1)
    before, left = (
        server.metric("clinfer_tokens_total", kind="generated"),
        server.metric("clinfer_requests_total", status="499"),
    )
    with sent(server, LONG | {"stream": stream}):
        server.wait_for_replies(1)
        with pytest.raises(openai.RateLimitError):
            server.openai.completions.create(**LONG)
    while server.metric("clinfer_requests_total", status="499") == left:
        pass
    held.set()
    server.wait_for_replies(0)
    assert server.metric("clinfer_tokens_total", kind="generated") - before <= 1
    assert server.openai.completions.create(model="any", prompt="a", max_tokens=2).choices[0].text == "bc"


@pytest.mark.parametrize("failure", [DeviceError("the device is lost"), KeyError("a private prompt")], ids=repr)
def test_a_failure_in_mid_stream_is_told_and_survived(server, monkeypatch, caplog, failure):
    choose = Loaded.choose

    def failing(loaded, works, draws, following):
        if draws[0].made:
            raise failure
        return choose(loaded, works, draws, following)

    with monkeypatch.context() as patch:
        patch.setattr(Loaded, "choose", failing)
        with pytest.raises(openai.APIError, match=r"device is lost|the server failed"):
            list(server.openai.chat.completions.create(model="any", messages=ASK, stream=True))
        assert list(server.openai.responses.create(model="any", input="?", stream=True))[-1].type == "response.failed"
        assert server.http.post("/v1/completions", json=LONG).status_code == 500
    assert "private" not in caplog.text
    assert server.openai.responses.create(model="any", input="?").output_text == "Hello wide world"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_finishes_what_is_running(folder):
    with (
        in_process(folder) as server,
        server.http.stream("POST", "/v1/completions", json=LONG | {"max_tokens": 600, "stream": True}) as found,
    ):
        server.process.send_signal(signal.SIGTERM)
        *chunks, last = (each.removeprefix("data: ") for each in found.iter_lines() if each)
        assert ("".join(json.loads(each)["choices"][0]["text"] for each in chunks), last) == ("bca" * 200, "[DONE]")
        assert (server.process.wait(60), server.process.stdout.read()) == (0, "")
