"""The official package against a scripted model."""

import anthropic
import pytest

from tests.llm.tools import ASK, PARAMETERS, SECOND

TOOLS = [{"name": "get-weather", "input_schema": PARAMETERS}]
both_ways = pytest.mark.parametrize("is_streamed", [False, True])


def ask(server, is_streamed, **arguments):
    arguments = {"model": "any", "messages": ASK, "max_tokens": 100} | arguments
    if not is_streamed:
        return server.anthropic.messages.create(**arguments)
    with server.anthropic.messages.stream(**arguments) as stream:
        return stream.get_final_message()


@both_ways
@pytest.mark.parametrize(
    ("arguments", "text", "ending"),
    [
        ({"system": [{"type": "text", "text": "Be brief."}]}, "Hello wide world", ("end_turn", None, 4)),
        ({"max_tokens": 2}, "Hello wide", ("max_tokens", None, 2)),
        ({"stop_sequences": ["x", "de w"]}, "Hello wi", ("stop_sequence", "de w", 3)),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"const": 1}}}}, "1", ("end_turn", None, 2)),
    ],
)
def test_text(server, is_streamed, arguments, text, ending):
    found = ask(server, is_streamed, **arguments)
    assert [each.text for each in found.content] == [text]
    assert (found.stop_reason, found.stop_sequence, found.usage.output_tokens) == ending


def test_usage(server):
    usage = [ask(server, False).usage for _ in range(2)][1]
    counted = server.anthropic.messages.count_tokens(model="any", messages=ASK).input_tokens
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (counted - 16, 16)
    assert [each.id for each in server.anthropic.models.list()] == ["scripted"]


@both_ways
def test_a_tool(server, is_streamed):
    found = ask(server, is_streamed, tools=TOOLS, thinking={"type": "enabled", "budget_tokens": 50})
    thinking, text, call = found.content
    assert (thinking.thinking, text.text, found.stop_reason) == ("Ask.", "Let me see.", "tool_use")
    assert (call.name, call.input) == ("get-weather", SECOND)
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "Rain"}]}
    messages = [*ASK, {"role": "assistant", "content": found.content}, result]
    assert ask(server, is_streamed, tools=TOOLS, messages=messages).content[0].text == "It rains."
    assert [each.type for each in ask(server, is_streamed, tools=TOOLS).content] == ["text", "tool_use"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image", "source": {}}]}]}, "only text"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools.0"),
        ({"tool_choice": {"type": "any"}}, "no tools"),
    ],
)
def test_refusals(server, arguments, cause):
    with pytest.raises(anthropic.BadRequestError, match=cause) as caught:
        ask(server, False, **arguments)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")
