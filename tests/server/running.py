"""Servers on the loopback address, in a thread or in a process of their own."""

import threading
import time
from contextlib import contextmanager
from socket import create_server

import anthropic
import openai
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

import clinfer
from benchmarks.servers import clinfer_serve

SMOLLM = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


class Clients:
    def __init__(self, port, key="none"):
        self.port, self.address = port, f"http://127.0.0.1:{port}"
        settings = {"api_key": key, "max_retries": 0, "timeout": 300}
        self.http = openai.DefaultHttpxClient(base_url=self.address, trust_env=False, timeout=300)
        self.openai = openai.OpenAI(
            base_url=f"{self.address}/v1", http_client=self.http, _strict_response_validation=True, **settings
        )
        # The package's own types reject base64 embeddings and the nulls of streamed completions.
        self.lenient = openai.OpenAI(base_url=f"{self.address}/v1", http_client=self.http, **settings)
        own = anthropic.DefaultHttpxClient(trust_env=False)
        self.anthropic = anthropic.Anthropic(
            base_url=self.address, http_client=own, _strict_response_validation=True, **settings
        )

    def metric(self, name, **labels):
        samples = (x for each in text_string_to_metric_families(self.http.get("/metrics").text) for x in each.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def wait_for_replies(self, count):
        for _ in range(6000):
            if self.metric("clinfer_replies") == count:
                return
            time.sleep(0.01)
        raise AssertionError(f"the server never has {count} replies")


@contextmanager
def in_thread(*models, **options):
    server = uvicorn.Server(uvicorn.Config(clinfer.server.app(*models, **options), log_level="warning"))
    with create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield Clients(listener.getsockname()[1], options.get("api_key") or "none")
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def in_process(*arguments):
    with clinfer_serve(*arguments) as server:
        clients = Clients(server.port)
        clients.process = server.process
        yield clients
