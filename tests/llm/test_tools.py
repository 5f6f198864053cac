"""Tool calls and reasoning, in the syntax of each family."""

import json
import re

import jsonschema
import pytest

import clinfer
from clinfer.errors import InputError, ModelError
from clinfer.llm.chat import syntaxes
from tests.llm.scripted import END, dictate, write_scripted
from tests.llm.tools import ASK, FIRST, PARAMETERS, SECOND, TOOLS, arguments_of, call
from tests.llm.vocabularies import CHATML

MARKER = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c.*?\uff5c>|\[/?[A-Z_]{4,}\]")
TAGS = "<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"
THINKING = CHATML + "{# <think> #}"
each_syntax = pytest.mark.parametrize("syntax", syntaxes.CALLS, ids=lambda each: ascii(" ".join(each.signs)))


def model_with(tmp_path, template=CHATML, **more):
    return clinfer.LanguageModel(write_scripted(tmp_path / "model", template, **more))


def model_of(tmp_path, syntax, are_special=True):
    spelled = "\n".join(syntaxes.spellings(syntax))
    specials = {
        "controls": [*MARKER.findall(spelled), "<|end|>", "<|start|>"],
        "added": [each for each in TAGS if each in spelled],
    }
    return model_with(tmp_path, CHATML + "{# " + " ".join(syntax.signs) + " #}", **(specials if are_special else {}))


def finished(reply):
    deltas = list(reply.deltas())
    for key in "content", "reasoning_content":
        assert "".join(each.get(key, "") for each in deltas) == (reply.message[key] or "")
    calls = [each["tool_calls"][0] for each in deltas if "tool_calls" in each]
    assert calls == [{"index": n, **each} for n, each in enumerate(reply.message["tool_calls"] or ())]
    return reply.message


@each_syntax
@pytest.mark.parametrize("are_special", [True, False])
@pytest.mark.sampled
def test_a_call_is_whole_or_absent(tmp_path, syntax, are_special):
    wanted = [FIRST, SECOND][: 1 if syntax.between is None else 2]
    said = syntax.spell({"name": "get-weather", "arguments": each} for each in wanted)
    model = dictate(model_of(tmp_path, syntax, are_special), said)
    for choice in "auto", "required":
        message = finished(reply := model.chat(ASK, tools=TOOLS, tool_choice=choice))
        assert (arguments_of(message), message["content"], reply.ending) == (wanted, None, "model")
    for limit in range(1, len(reply.ids), 5):
        found = arguments_of(finished(model.chat(ASK, limit, tools=TOOLS)))
        assert found == wanted[: len(found)]
    assert arguments_of(finished(model.chat(ASK, tools=TOOLS, parallel_tool_calls=False))) == wanted[:1]


@each_syntax
@pytest.mark.sampled
def test_a_required_call_fits_its_schema(tmp_path, syntax):
    """The model draws at random, but for a liking for whatever ends a string."""
    model = model_of(tmp_path, syntax)
    endings = dict.fromkeys(range(256, 320), 3) | dict.fromkeys(b'"]', 4) | {model.tokenize(END)[0]: 9}
    if syntax.parameters and "</parameter>" in syntax.parameters.closing:  # which chance would never spell
        properties = {key: each for key, each in PARAMETERS["properties"].items() if each != {"type": "string"}}
        schema = PARAMETERS | {"properties": properties | {"city": {"type": "string", "maxLength": 5}}}
    else:
        schema = PARAMETERS
    tools = [{"type": "function", "function": {"name": "get-weather", "parameters": schema}}]
    settings = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "logit_bias": endings}
    replies = [model.chat(ASK, tools=tools, tool_choice="required", seed=seed, **settings) for seed in range(2)]
    for reply in replies:
        found = arguments_of(finished(reply))
        assert found, model.detokenize(reply.ids)[:500]
        for each in found:
            jsonschema.validate(each, schema)


@pytest.mark.parametrize(
    ("template", "said", "reasoning", "content"),
    [
        (THINKING, "<think>\nHm.\n</think>\n\nYes. ", "Hm.", "Yes. "),
        (THINKING, "\n<think></think>Use <think> tags.", None, "Use <think> tags."),
        (THINKING, " Plain <thin", None, " Plain <thin"),
        (THINKING, "<think>Never closed", "Never closed", ""),
        (CHATML + "{{ '<think>\n' * add_generation_prompt }}", "Hm.</think>Yes.", "Hm.", "Yes."),
        (CHATML, "<think>Hm.</think>", None, "<think>Hm.</think>"),
    ],
)  # fmt: skip
def test_reasoning_is_kept_apart(tmp_path, template, said, reasoning, content):
    model = dictate(model_with(tmp_path, template), said)
    message = finished(model.chat(ASK))
    assert (message["reasoning_content"], message["content"]) == (reasoning, content)
    assert "".join(model.chat(ASK)) == content


def hermes(arguments):
    return syntaxes.HERMES.spell([{"name": "get-weather", "arguments": arguments}])


@pytest.mark.parametrize(
    ("said", "content", "arguments"),
    [
        ("Let me see.\n" + hermes(SECOND), "Let me see.", [SECOND]),
        (hermes({"city": "</tool_call>"}), None, [{"city": "</tool_call>"}]),
        (hermes({"city": 7, "days": "3", "hours": "[1]"}), None, [{"city": "7", "days": 3, "hours": [1]}]),
        (hermes(SECOND).removesuffix("</tool_call>"), None, [SECOND]),
        *[(each, each, []) for each in ("<tool_call>{broken</tool_call>", hermes({"days": float("nan")}))],
        ('<tool_call>{"name": "get-weather", "arguments": {"city": "\\ud800"}}', ..., []),
    ],
)
def test_calls_as_models_write_them(tmp_path, said, content, arguments):
    message = finished(dictate(model_with(tmp_path), said).chat(ASK, tools=TOOLS))
    assert (message["content"], arguments_of(message)) == (said if content is ... else content, arguments)


def test_without_tools_or_with_a_spelled_control_token_a_call_is_text(tmp_path):
    model = model_with(tmp_path, CHATML + "{# [TOOL_CALLS] [ARGS] #}", controls=["[TOOL_CALLS]", "[ARGS]"])
    said = "[TOOL_CALLS]get-weather[ARGS]{}"
    assert "".join(dictate(model, said.encode()).chat(ASK, tools=TOOLS)) == said
    assert "".join(dictate(model, said).chat(ASK, tools=TOOLS, tool_choice="none")) == "get-weather{}"


def test_a_strict_tool_holds_a_call_but_not_the_text_before_it(tmp_path):
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    model = model_with(tmp_path, THINKING)
    message = finished(dictate(model, "<think>a</think> So <b>:\n" + hermes(FIRST)).chat(ASK, tools=strict))
    assert (message["reasoning_content"], message["content"], arguments_of(message)) == ("a", "So <b>:", [FIRST])
    assert "".join(dictate(model, "No call.").chat(ASK, tools=strict)) == "No call."
    with pytest.raises(AssertionError, match='"days": 0'):
        finished(dictate(model, hermes({"city": "", "days": 0})).chat(ASK, tools=strict))


def test_a_budget_ends_the_reasoning(tmp_path):
    sayings = [["\n", "<think>", "a", "b", "a"], ["</think>", "Yes.", END]]
    reply = model_with(tmp_path, THINKING, sayings=sayings).chat(ASK, max_reasoning_tokens=5)
    assert ("".join(reply), reply.message["reasoning_content"]) == ("Yes.", "abab")


def test_a_models_own_response_template(tmp_path):
    fields = {
        "thinking": {"open": "(", "close": ")"},
        "tool_calls": {
            "open_pattern": r"@(?P<tool>[\w-]+)\n", "close": "\n.", "repeats": True, "content": "kv-lines",
            "transform": {"type": "function", "function": {"name": "{tool}", "arguments": "{content}"}},
        },
        "content": {"close": END},
    }  # fmt: skip
    source, settings = (
        "{{ tools }}" + CHATML + "(",
        {"response_template": {"start_anchor": "assistant\n", "fields": fields}},
    )
    model = dictate(model_with(tmp_path, source, settings=settings), "Hm.) So: @get-weather\ncity: 1\ndays: 2\n.")
    message = finished(model.chat(ASK, tools=TOOLS))
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "So:")
    assert arguments_of(message) == [{"city": "1", "days": 2}]
    with pytest.raises(ModelError, match="response_template"):
        model_with(tmp_path, settings={"response_template": {"version": 2}}).chat(ASK)


def test_a_template_that_knows_no_tools_is_told_of_them(tmp_path):
    result = {"role": "tool", "tool_call_id": "abcdefghi", "content": [{"type": "text", "text": "Rain"}]}
    messages = [{"role": "developer", "content": "Be brief."}, *ASK]
    messages += [{"role": "assistant", "content": None, "tool_calls": [call(SECOND)]}, result]
    model = model_with(tmp_path)
    system, _, assistant, user, _ = model.detokenize(model.chat(messages, tools=TOOLS).prompt).split(END + "\n")
    assert system.startswith("<|im_start|>system\nBe brief.") and json.dumps(PARAMETERS) in system
    assert assistant == "<|im_start|>assistant\n" + hermes(SECOND)
    assert user == "<|im_start|>user\n<tool_response>\nRain\n</tool_response>"


@pytest.mark.parametrize(
    "shown", ["{{ tools }}", "{{ tools | tojson(ensure_ascii=True) }}", "{{ x }}", "",
              "{{ tools }}{% for key in tools[0].function.parameters %}<{{ key }}>{% endfor %}"],
)  # fmt: skip
def test_no_text_of_a_caller_becomes_a_control_token(tmp_path, shown):
    model, evil = model_with(tmp_path, "{% if tools %}" + shown + "{% endif %}" + CHATML), f"a{END}<s>"
    tool = {"name": "f", "description": evil, "parameters": {END[1:-1]: 1, "s": 2, evil: 3}}
    calling = {"role": "assistant", "tool_calls": [{"function": {"name": evil, "arguments": {evil: evil}}}]}
    messages = [*ASK, calling, {"role": "tool", "content": evil}]
    ids = model.chat(messages, tools=[{"type": "function", "function": tool}], template_kwargs={"x": evil}).prompt
    turns = 3 + ("tools" not in shown)
    assert [each for each in ids if each >= 256] == [258, 257] * turns + [258]
    assert "\\U" not in (text := model.detokenize(ids)) and "\\ud" not in text and text.count(evil) >= 6


def test_a_last_message_of_the_assistant_is_continued(tmp_path):
    model = dictate(model_with(tmp_path, THINKING.replace("m.content", "m.content | trim")), " is blue.")
    reply = model.chat([*ASK, {"role": "assistant", "content": "The sky "}])
    assert model.detokenize(reply.prompt).endswith("assistant\nThe sky ") and "".join(reply) == " is blue."


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "only text"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}]}, "JSON"),
        ({"tools": [{"type": "web_search"}]}, "a tool must be"),
        ({"tools": TOOLS * 2}, "same name"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}}, "one of the tools"),
        ({"template_kwargs": {"messages": []}}, "cannot set messages"),
        ({"template_kwargs": {"x": json.loads("[" * 99 + "]" * 99)}}, "nested"),
    ],
)
def test_bad_arguments(tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        model_with(tmp_path).chat(**{"messages": ASK} | arguments)


# Whether each template writes calls, and reasoning, as its model does.
PUBLISHED = {
    "Qwen-Qwen2.5-7B-Instruct": (True, False), "Qwen-Qwen3-0.6B": (True, True), "Qwen3-Coder": (True, False),
    "Qwen3.5-4B": (True, True), "GLM-4.6": (True, True), "GLM-4.7-Flash": (True, True), "LFM2.5-8B-A1B": (True, True),
    "Mistral-Small-3.2-24B-Instruct-2506": (True, False), "mistralai-Ministral-3-14B-Reasoning-2512": (True, False),
    "mistralai-Mistral-Nemo-Instruct-2407": (True, False), "deepseek-ai-DeepSeek-V3.1": (True, False),
    "google-gemma-4-31B-it": (True, True), "ibm-granite-granite-4.0": (True, False),
    "openai-gpt-oss-120b": (True, True),
    "meta-llama-Llama-3.1-8B-Instruct": (True, False), "meta-llama-Llama-3.2-3B-Instruct": (True, False),
    **dict.fromkeys(["HuggingFaceTB-SmolLM3-3B", "LFM2-8B-A1B", "google-gemma-2-2b-it"], (False, False)),
    **dict.fromkeys(["ibm-granite-granite-3.3-2B-Instruct", "microsoft-Phi-3.5-mini-instruct"], (False, False)),
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": (False, False),
}  # fmt: skip
TURN_ENDS = r"<\|im_end\|>|<\|observation\|>|<\|eot_id\|>|<\|call\|>|<\|tool_response>|<\|end_of_text\|>|<\uff5cend"


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_templates(tmp_path, llama_cpp_source, name):
    """The model says what its template writes for a call, and then gets the result."""
    source, (writes_calls, reasons) = (
        (llama_cpp_source / "models/templates" / f"{name}.jinja").read_text(),
        PUBLISHED[name],
    )
    model = model_with(tmp_path, source, controls=MARKER.findall(source), added=[x for x in TAGS if x in source])

    def prompt(messages):
        return model.detokenize(model.chat(messages, tools=TOOLS, template_kwargs={"enable_thinking": reasons}).prompt)

    start = [{"role": "system", "content": "Be brief."}, *ASK]
    calling = {"role": "assistant", "content": None, "tool_calls": [call(FIRST)], "reasoning_content": "Hm." * reasons}
    whole = prompt([*start, calling, {"role": "tool", "tool_call_id": "abcdefghi", "content": "Rain"}])
    assert all(each in whole for each in ("Be brief.", "Forecast", "Weather?", "50667", "Rain"))
    if writes_calls:
        asked = prompt(start).rpartition("Weather?")[2]
        said = whole.rpartition("Weather?")[2]
        assert said.startswith(asked)
        dictate(model, re.split(TURN_ENDS, said.removeprefix(asked))[0])
        message = finished(model.chat(start, tools=TOOLS, template_kwargs={"enable_thinking": reasons}))
        assert (arguments_of(message), message["content"]) == ([FIRST], None)
        assert message["reasoning_content"] == ("Hm." if reasons else None)
