"""The official package against a scripted model."""

import json

import numpy as np
import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.llm.tools import ASK, SECOND, TOOLS

FLAT_TOOLS = [{"type": "function", **TOOLS[0]["function"], "strict": False}]
both_ways = pytest.mark.parametrize("is_streamed", [False, True])


class Flag(pydantic.BaseModel):
    is_set: bool


def chat(server, is_streamed, **arguments):
    arguments = {"model": "any", "messages": ASK} | arguments
    if not is_streamed:
        return server.openai.chat.completions.create(**arguments)
    state = ChatCompletionStreamState()
    for chunk in server.openai.chat.completions.create(
        **arguments, stream=True, stream_options={"include_usage": True}
    ):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def respond(server, is_streamed, model="any", **arguments):
    if not is_streamed:
        return server.openai.responses.create(model=model, **arguments)
    with server.openai.responses.stream(model=model, **arguments) as stream:
        events = list(stream)
    assert [each.sequence_number for each in events] == list(range(len(events)))
    response = events[-1].response
    assert "".join(each.delta for each in events if each.type == "response.output_text.delta") == response.output_text
    assert [x.item.id for x in events if x.type == "response.output_item.done"] == [x.id for x in response.output]
    return response


@both_ways
@pytest.mark.parametrize(
    ("arguments", "text", "reason", "tokens"),
    [
        ({}, "Hello wide world", "stop", 4),
        ({"max_completion_tokens": 2}, "Hello wide", "length", 2),
        ({"stop": "de w", "seed": -1, "user": "x", "top_p": None}, "Hello wi", "stop", 3),
        ({"messages": [*ASK, {"role": "assistant", "content": "Hello"}]}, " wide world", "stop", 3),
    ],
)
def test_chat(server, is_streamed, arguments, text, reason, tokens):
    found = chat(server, is_streamed, n=2, **arguments)
    assert [(x.index, x.message.content, x.finish_reason) for x in found.choices] == [(n, text, reason) for n in (0, 1)]
    usage = chat(server, is_streamed, **arguments).usage
    assert (usage.completion_tokens, found.usage.completion_tokens, found.model) == (tokens, 2 * tokens, "scripted")
    assert usage.prompt_tokens == found.usage.prompt_tokens > usage.prompt_tokens_details.cached_tokens == 16


@both_ways
def test_a_chat_with_a_tool(server, is_streamed):
    (choice,) = chat(server, is_streamed, tools=TOOLS).choices
    message, (call,) = choice.message, choice.message.tool_calls
    assert (message.reasoning_content, message.content, choice.finish_reason) == ("Ask.", "Let me see.", "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == ("get-weather", SECOND)
    messages = [*ASK, message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    assert chat(server, is_streamed, messages=messages, tools=TOOLS).choices[0].message.content == "It rains."
    (cut,) = chat(server, is_streamed, tools=TOOLS, max_tokens=7).choices
    assert (cut.message.content, cut.message.tool_calls, cut.finish_reason) == ("Let me see.", None, "length")


@both_ways
def test_the_log_probabilities_of_a_chat(server, is_streamed):
    found = chat(server, is_streamed, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert [(x.token, bytes(x.bytes)) for x in found] == [(x, x.encode()) for x in ("Hello", " wide", " world")]
    assert all(x.top_logprobs[0].logprob == x.logprob > -1e-6 > x.top_logprobs[1].logprob for x in found)


def test_parsed_answers(server):
    bias = {"logit_bias": {str(ord("t")): 1}}
    found = server.openai.chat.completions.parse(model="any", messages=ASK, response_format=Flag, **bias)
    assert found.choices[0].message.parsed == Flag(is_set=True)
    assert isinstance(server.openai.responses.parse(model="any", input="?", text_format=Flag).output_parsed, Flag)


@pytest.mark.parametrize("prompt", ["éca", list("éca".encode())])
def test_completions(server, prompt):
    arguments = {"model": "any", "prompt": [prompt, prompt], "max_tokens": 2, "echo": True, "logprobs": 1}
    found = server.http.post("/v1/completions", json=arguments).json()["choices"]
    assert [(each["text"], each["finish_reason"]) for each in found] == [("écabc", "length")] * 2
    scores = found[1]["logprobs"]
    assert scores["tokens"] == ["bytes:\\xc3", "bytes:\\xa9", *"cabc"] and scores["text_offset"] == [0, 0, 1, 2, 3, 4]
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    np.testing.assert_allclose(scores["token_logprobs"][1:], [-np.log(320)] * 2 + [0] * 3, atol=1e-5)
    chunks = [each.choices[0] for each in server.lenient.completions.create(**arguments, stream=True)]
    own = [each for each in chunks if each.index == 1]
    assert "".join(each.text for each in own) == "écabc" and own[-1].finish_reason == "length"
    assert [offset for each in own for offset in each.logprobs.text_offset] == scores["text_offset"]
    assert server.openai.completions.create(model="any", prompt=prompt).choices[0].text == "bca" * 5 + "b"


@both_ways
def test_responses(server, is_streamed):
    found = respond(server, is_streamed, input="?", instructions="Be brief.")
    assert (found.output_text, found.status, found.usage.output_tokens) == ("Hello wide world", "completed", 4)
    cut = respond(server, is_streamed, input="?", max_output_tokens=1, include=["message.output_text.logprobs"])
    assert (cut.output_text, cut.status, cut.incomplete_details.reason) == ("Hello", "incomplete", "max_output_tokens")
    assert [each.token for each in cut.output[0].content[0].logprobs] == ["Hello"]

    calling = respond(server, is_streamed, input=ASK, tools=FLAT_TOOLS)
    reasoning, _, call = calling.output
    assert (reasoning.content[0].text, calling.output_text, json.loads(call.arguments)) == (
        "Ask.",
        "Let me see.",
        SECOND,
    )
    items = [*ASK, *calling.output, {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}]
    assert respond(server, is_streamed, input=items, tools=FLAT_TOOLS).output_text == "It rains."


@pytest.mark.parametrize("more", [{}, {"encoding_format": "float"}])
def test_embeddings(server, model, more):
    found = server.lenient.embeddings.create(model="any", input=["abc", "é"] * 70, **more)
    np.testing.assert_allclose([each.embedding for each in found.data], model.embed(["abc", "é"] * 70), atol=1e-5)
    assert (found.usage.prompt_tokens, found.data[-1].index) == (350, 139)


def test_models(server):
    assert (
        [each.id for each in server.openai.models.list()] == [server.openai.models.retrieve("a/b").id] == ["scripted"]
    )


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///a.png"}}]}]


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("chat/completions", {}, "messages: Field required"),
        ("chat/completions", {"messages": IMAGE}, "only text"),
        ("chat/completions", {"messages": [{"role": "im_end", "content": ""}]}, "role"),
        ("chat/completions", {"messages": ASK, "web_search_options": {}}, "web_search_options: clinfer does not"),
        ("chat/completions", {"messages": ASK, "temperature": "1"}, "temperature"),
        ("chat/completions", {"messages": ASK, "temperature": -1, "stream": True}, "temperature"),
        ("chat/completions", {"messages": ASK, "n": 17}, "16"),
        ("chat/completions", {"messages": ASK, "logit_bias": {"a": 1}}, "token ids"),
        ("chat/completions", {"messages": [{"role": "user", "content": "a" * 9000}]}, "beyond the context"),
        ("completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("completions", {"prompt": "a", "best_of": 2}, "best_of"),
        ("completions", {"prompt": ["a"] * 129}, "128"),
        ("completions", {"prompt": []}, "empty"),
        ("responses", {"input": "a", "previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"input": "a", "tools": [{"type": "web_search"}]}, "tools.0"),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "input 0"),
        ("embeddings", {"input": "a", "dimensions": 3}, "dimensions"),
        ("embeddings", {"input": ["a", ""]}, "text 1 is empty"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, route, body, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        server.openai.post(route, body=body, cast_to=object)
    assert caught.value.type == "invalid_request_error"
    assert (caught.value.code == "context_length_exceeded") == (cause == "beyond the context")
