"""How each family writes its reasoning and its tool calls.

A record has the exact spelling, for grammars and prompts, and looser regions, for reading what a model wrote freely.
A model gets the first record whose signs are all in its chat template, or else among its special tokens.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import regex

from clinfer.llm.chat.regions import Region


@dataclass(frozen=True)
class Reasoning:
    signs: tuple[str, ...]
    opening: str
    closing: str
    answer: str = ""  # what opens the answer
    regions: tuple[Region, ...] = ()  # if the spelling will not do
    prompted: str = ""  # it applies only to a prompt that has this

    def all_regions(self) -> tuple[Region, ...]:
        return self.regions or (Region("reasoning_content", regex.escape(self.opening), regex.escape(self.closing)),)


@dataclass(frozen=True)
class Parameters:
    """Arguments that are written one by one."""

    opening: str  # with KEY
    closing: str = ""
    between: str = ""
    quote: str | None = None  # around a string, unless that is JSON's
    are_sorted: bool = False


@dataclass(frozen=True)
class Calls:
    signs: tuple[str, ...]
    opening: str  # with NAME
    closing: str
    regions: tuple[Region, ...]
    between: str | None = ""  # None if a reply has only one
    before: str = ""
    after: str = ""
    parameters: Parameters | None = None  # or else they are a JSON object

    def spell(self, calls: Iterable[Mapping[str, Any]]) -> str:
        """Each has a name and arguments."""
        texts = (
            self.opening.replace("NAME", x["name"]) + self._arguments(x["arguments"]) + self.closing for x in calls
        )
        return self.before + ("\n" if self.between is None else self.between).join(texts) + self.after

    def _arguments(self, arguments: Mapping[str, Any]) -> str:
        if not (own := self.parameters):
            return _dumps(arguments)
        values = (
            own.quote + x + own.quote if own.quote is not None and isinstance(x, str) else _dumps(x)
            for x in arguments.values()
        )
        pairs = zip(arguments, values, strict=True)
        return own.between.join(own.opening.replace("KEY", key) + value + own.closing for key, value in pairs)


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _call(opening: str, closing: str | None, reader: str = "json", **options: Any) -> tuple[Region, ...]:
    return (Region("tool_calls", opening, closing, reader, options),)


_NAME, _TURN = r"(?P<name>[\w.-]+)", r"(?:<\|start\|>assistant)"
_HARMONY = "<|channel|>", "<|message|>"

REASONINGS = (
    Reasoning(
        _HARMONY, "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|channel|>final<|message|>",
        regions=(
            Region("reasoning_content", _TURN + r"?<\|channel\|>analysis<\|message\|>", r"<\|end\|>"),
            Region("markup", _TURN + r"?<\|channel\|>(?:final|commentary)[^=]{0,40}?<\|message\|>"),
        ),
    ),
    Reasoning(("<|channel>", "<channel|>"), "<|channel>thought", "<channel|>"),  # Gemma 4
    Reasoning(("[THINK]",), "[THINK]", "[/THINK]"),  # Mistral
    Reasoning(  # Granite 3
        ("<response></response>",), "<think>", "</think>", prompted="between <response></response>",
        regions=(Region("reasoning_content", "<think>", "</think>"), Region("markup", "</?response>")),
    ),
    Reasoning(("<think>",), "<think>", "</think>"),
    Reasoning(("</think>",), "<think>", "</think>"),
)  # fmt: skip

_OBJECT = '{"name": "NAME", "arguments": '
HERMES = Calls(  # Qwen 2 and 3, SmolLM3, Granite 4, and any model that has no way of its own
    ("<tool_call>",), "<tool_call>\n" + _OBJECT, "}\n</tool_call>", _call("<tool_call>", "</tool_call>"), "\n"
)
_GLM = Calls(
    ("</arg_key><arg_value>",), "<tool_call>NAME", "</tool_call>",
    _call(
        r"<tool_call>\s*(?P<name>[^\s<]+)(?=[\s<])", "</tool_call>", "xml-inline",
        tag_pattern=r"<arg_key>(?P<key>.*?)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
    ),
    parameters=Parameters("<arg_key>KEY</arg_key><arg_value>", "</arg_value>", quote=""),
)  # fmt: skip
_FIRST, _BEGIN, _SEPARATOR, _END, _LAST = (
    f"<\uff5ctool {each}\uff5c>".replace(" ", "\u2581")
    for each in ("calls begin", "call begin", "sep", "call end", "calls end")
)
_DEEPSEEK = Calls(
    (_SEPARATOR,), f"{_BEGIN}NAME{_SEPARATOR}", _END,
    (
        *_call(rf"{_BEGIN}function{_SEPARATOR}{_NAME}\s*```json", rf"```\s*{_END}"),
        *_call(rf"{_BEGIN}{_NAME}{_SEPARATOR}(?=\s*\{{)", _END),
        Region("markup", f"{_FIRST}|{_LAST}"),
    ),
    before=_FIRST, after=_LAST,
)  # fmt: skip

CALLS = (
    Calls(  # gpt-oss
        _HARMONY, "<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>", "",
        _call(
            rf"(?:{_TURN}|{_TURN}?<\|channel\|>\w+) to=(?:functions\.)?{_NAME}[\s<].{{0,80}}?(?<=<\|message\|>)",
            r"<\|call\|>|<\|end\|>",
        ),
        between=None,
    ),
    Calls(  # Gemma 4
        ("<|tool_call>",), "<|tool_call>call:NAME{", "}<tool_call|>",
        _call(rf"<\|tool_call>call:{_NAME}(?=\{{)", r"<tool_call\|>", string_delims=[['<|"|>', '<|"|>']]),
        parameters=Parameters("KEY:", between=",", quote='<|"|>', are_sorted=True),
    ),
    Calls(  # Qwen 3.5 and Qwen3-Coder
        ("<function=", "<parameter="), "<tool_call>\n<function=NAME>\n", "</function>\n</tool_call>",
        _call(
            r"(?:<tool_call>\s*)?<function=(?P<name>[^>\n]+)>", r"</function>\s*</tool_call>", "xml-inline",
            tag_pattern=r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>(?=\s*(?:<parameter=|$))",
        ),
        between="\n", parameters=Parameters("<parameter=KEY>\n", "\n</parameter>\n", quote=""),
    ),
    _GLM,
    replace(  # GLM 4.5 and 4.6
        _GLM, signs=("<arg_key>",), opening="<tool_call>NAME\n", between="\n",
        parameters=Parameters("<arg_key>KEY</arg_key>\n<arg_value>", "</arg_value>\n", quote=""),
    ),
    replace(  # DeepSeek V3 and R1
        _DEEPSEEK, signs=(_SEPARATOR, "```json"), between="\n",
        opening=f"{_BEGIN}function{_SEPARATOR}NAME\n```json\n", closing=f"\n```{_END}",
    ),
    _DEEPSEEK,
    Calls(  # Ministral 3
        ("[TOOL_CALLS]", "[ARGS]"), "[TOOL_CALLS]NAME[ARGS]", "",
        _call(rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w*)?\[ARGS\]", r"(?=\[TOOL_CALLS\])"),
    ),
    Calls(("[TOOL_CALLS]",), _OBJECT, "}", _call(r"\[TOOL_CALLS\]", None), ", ", "[TOOL_CALLS][", "]"),  # Mixtral
    Calls(  # LFM2
        ("<|tool_call_start|>",), "NAME(", ")",
        _call(r"<\|tool_call_start\|>", r"<\|tool_call_end\|>", "python-call-list"),
        ", ", "<|tool_call_start|>[", "]<|tool_call_end|>", Parameters("KEY=", between=", "),
    ),
    Calls(  # OLMo 3
        ("<function_calls>",), "NAME(", ")", _call("<function_calls>", "</function_calls>", "python-call-list"),
        "\n", "<function_calls>", "</function_calls>", Parameters("KEY=", between=", "),
    ),
    Calls(  # Granite 3 and Phi-4
        ("<|tool_call|>",), _OBJECT, "}", _call(r"<\|tool_call\|>", r"<\|/tool_call\|>"), ", ", "<|tool_call|>[", "]"
    ),
    HERMES,
    Calls(  # Llama 3
        ("<|start_header_id|>", "ipython"), '{"name": "NAME", "parameters": ', "}",
        _call(
            r'(?:<\|python_tag\|>)?\{\s*(?:"type":\s*"function",\s*)?'
            rf'"name":\s*"{_NAME}",\s*"(?:parameters|arguments)":',
            r"\}",
        ),
        between=None,
    ),
)  # fmt: skip

Syntax = TypeVar("Syntax", Reasoning, Calls)


def matching(table: Sequence[Syntax], template: str, specials: Collection[str]) -> list[Syntax]:
    """The likeliest first."""
    return [each for known in (template, specials) for each in table if all(sign in known for sign in each.signs)]


def spellings(syntax: Reasoning | Calls | Parameters) -> list[str]:
    parts = [each for key, each in vars(syntax).items() if key != "prompted"]
    inner = (spellings(each) for each in parts if isinstance(each, Parameters))
    return [each for each in parts if isinstance(each, str)] + [text for texts in inner for text in texts]
