"""Programs that people use, unchanged, against real servers."""

import json

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from tests.llm.configs import CONVERTERS_NEEDS
from tests.manual import ROOT
from tests.server import test_anthropic, test_openai
from tests.server.running import SMOLLM, in_process

pytestmark = pytest.mark.slow

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
CAPITAL = "What is the capital of France?"
AGENT = """
import sys
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

for kind in OpenAIChatModel, OpenAIResponsesModel:
    agent = Agent(kind("any", provider=OpenAIProvider(base_url=sys.argv[1], api_key="none")))
    agent.tool_plain(name="get-weather", strict=False)(lambda city: print(city) or "Rain")
    print(agent.run_sync("Is it wet?").output)
"""
CAPITALS = {"France": "Paris", "Italy": "Rome", "Peru": "Lima", "Ghana": "Accra", "Laos": "Vientiane", "Chad": "Bern"}


@pytest.fixture(scope="module")
def real():
    with in_process(SMOLLM, MINILM, "--precision", "fp32") as server:
        yield server


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_official_packages_on_every_route(real, is_streamed):
    settings, messages = {"model": SMOLLM[3:], "temperature": 0}, [{"role": "user", "content": CAPITAL}]
    answer = test_openai.chat(real, is_streamed, messages=messages, **settings).choices[0].message.content
    assert "Paris" in answer
    assert test_openai.respond(real, is_streamed, input=CAPITAL, **settings).output_text == answer
    found = test_anthropic.ask(real, is_streamed, messages=messages, model=SMOLLM[3:], extra_body={"temperature": 0})
    assert found.content[0].text == answer
    found = real.lenient.completions.create(prompt="1, 2, 3, 4,", max_tokens=5, stream=is_streamed, **settings)
    assert "".join(each.choices[0].text for each in (found if is_streamed else [found])) == " 5, 6"


def test_models_and_embeddings(real):
    assert [each.id for each in real.openai.models.list()] == [SMOLLM[3:], MINILM[3:]]
    found = real.lenient.embeddings.create(model=MINILM[3:], input=["A ferry sails.", "A boat leaves.", "Tax law."])
    ferry, boat, law = np.array([each.embedding for each in found.data])
    assert ferry @ boat > ferry @ law + 0.3


def test_an_agents_tool_loop(server, python_with):
    ended = python_with("pydantic-ai-slim[openai]==2.84.0")("-c", AGENT, f"{server.address}/v1")
    assert ended.stdout.splitlines() == ["Oslo", "It rains."] * 2


def test_lm_eval_scores_as_with_transformers(real, python_with, tmp_path):
    rows = [{"country": each, "city": n, "name": CAPITALS[each]} for n, each in enumerate(CAPITALS)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    common = {"dataset_path": "json", "dataset_kwargs": {"data_files": "rows.json"}, "test_split": "train"}
    common |= {"doc_to_text": "The capital of {{country}} is", "doc_to_target": "name"}
    tasks = {
        "choose": {"output_type": "multiple_choice", "doc_to_choice": [*CAPITALS.values()], "doc_to_target": "city"},
        "score": {"output_type": "loglikelihood", "doc_to_target": " {{name}}"},
        "write": {"output_type": "generate_until", "generation_kwargs": {"until": [".", ","], "max_gen_toks": 8}},
    }
    for name, task in tasks.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(common | task | {"task": name}))
    folder = snapshot_download(SMOLLM[3:], allow_patterns=["*.json", "model.safetensors"])
    python = python_with("lm-eval[api]==0.4.13", "accelerate", *CONVERTERS_NEEDS)

    def run(kind, arguments):
        options = ["--tasks", ",".join(tasks), "--include_path", ".", "--log_samples", "--output_path", kind]
        python("-m", "lm_eval", "--model", kind, "--model_args", arguments, "--device", "cpu", *options)
        (written,) = (json.loads(each.read_text()) for each in (tmp_path / kind).rglob("results*.json"))
        (texts,) = (each.read_text().splitlines() for each in (tmp_path / kind).rglob("samples_write*"))
        scores = {(task, key): x for task, own in written["results"].items() for key, x in own.items()}
        return {key: x for key, x in scores.items() if key[1].endswith(",none") and "stderr" not in key[1]}, [
            json.loads(each)["resps"] for each in texts
        ]

    ours = run("local-completions", f"model={SMOLLM[3:]},tokenizer={folder},base_url={real.address}/v1/completions")
    scores, texts = run("hf", f"pretrained={folder},dtype=float32")
    assert ours == (pytest.approx(scores, rel=1e-3), texts) and 0 < scores["choose", "acc,none"] < 1


REPLICAS = """
import sys, openai, ray
from concurrent.futures import ThreadPoolExecutor
from ray import serve
from ray_replicas import start
from socket import create_server

with create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
start(sys.argv[1], 2, port)
client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")

def ask(_):
    chunks = client.completions.create(model="any", prompt="a", max_tokens=30, stream=True)
    return "".join(each.choices[0].text for each in chunks)

with ThreadPoolExecutor(8) as pool:
    answers = set(pool.map(ask, range(32)))
(deployment,) = serve.status().applications["default"].deployments.values()
print(*answers, *deployment.replica_states.values())
serve.shutdown()
"""


def test_two_replicas_on_ray_serve(folder, python_with, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it on the loopback address
    (tmp_path / "ray_replicas.py").symlink_to(ROOT / "examples" / "ray_replicas.py")
    assert f"{'bca' * 10} 2" in python_with("ray[serve]==2.61.0")("-c", REPLICAS, folder).stdout.splitlines()
