import json

import pytest

import clinfer
from tests.llm.scripted import END, write_scripted
from tests.llm.vocabularies import CHATML
from tests.server.running import in_thread

# The last token of the prompt decides what the model says.
TEMPLATE = CHATML + (
    "{# <think> #}{% if add_generation_prompt %}"
    "{{ '<result>' if '<tool_response>' in messages[-1].content else "
    "'<tools>' if 'get-weather' in messages[0].content else '<plain>' }}{% endif %}"
)
CALL = "<tool_call>", '{"name": "get-weather", ', '"arguments": {"city": "Oslo"}}', "</tool_call>"
SAYINGS = [
    ["<plain>", "Hello", " wide", " world", END],
    ["<tools>", "<think>", "Ask.", "</think>", "Let me see.", *CALL, END],
    ["<result>", "It rains.", END],
    ["a", "b", "c", "a"],
]


def write_served(folder):
    write_scripted(folder, TEMPLATE, sayings=SAYINGS, generation={"do_sample": False})
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    return folder


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_served(tmp_path_factory.mktemp("served") / "scripted")


@pytest.fixture(scope="session")
def model(folder):
    with clinfer.LanguageModel(folder) as model:
        yield model


@pytest.fixture(scope="session")
def server(model):
    with in_thread(model) as clients:
        yield clients
