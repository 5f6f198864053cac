"""Reading the body of a tool call. The readers and their options are those of transformers' `response_template`.

Whatever cannot be read raises a ValueError.
"""

import ast
import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import regex

SECONDS = 1  # for one search, since a pattern may come from a download
SELF_DELIMITED = "json", "python-call-list"  # a body that is cut short cannot be read

_WORD = r"[\w$@][\w.$@-]*"
_STRINGS = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


def _json(text: str, options: Mapping[str, Any]) -> Any:
    if options.get("unquoted_keys") or options.get("string_delims"):
        return _loads(_as_json(text, options.get("string_delims", [])))
    try:
        return _loads(text)
    except ValueError:
        if options.get("allow_non_json"):
            return text.strip()
        raise


def _python_calls(text: str, _: Mapping[str, Any]) -> Any:
    """A list of calls such as f(x=1), or one on each line."""
    listed = _as_json(text.strip(), [])
    return _loads(listed if listed.startswith("[") else f"[{listed}]")


def _as_json(text: str, quotes: list[list[str]]) -> str:
    """From a dialect with other quotes, bare keys, or Python's calls and constants."""
    quoted = (
        "|".join(f"{regex.escape(left)}(?P<raw>.*?){regex.escape(right)}" for left, right in quotes) or "(?P<raw>(?!))"
    )
    pattern = rf"{quoted}|(?P<string>{_STRINGS})|(?P<word>{_WORD})\s*(?P<sign>[(=:]?)|(?P<end>\))(?P<next>\s*(?=\w))?"

    def spell(found: regex.Match[str]) -> str:
        if found["raw"] is not None or found["string"]:
            return json.dumps(_string(found["string"]) if found["string"] else found["raw"])
        if found["end"]:
            return "}}" if found["next"] is None else "}},"
        if found["sign"] == "(":
            return f'{{"name": "{found["word"]}", "arguments": {{'
        return f'"{found["word"]}":' if found["sign"] else _CONSTANTS.get(found["word"], found[0])

    return regex.sub(pattern, spell, text, flags=regex.DOTALL, timeout=SECONDS)


def _string(literal: str) -> Any:
    try:
        return _loads(literal)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # of an unknown escape, which stays as it is
            try:
                return ast.literal_eval(literal.replace("\n", "\\n"))
            except SyntaxError as failure:
                raise ValueError(literal) from failure


def _loads(text: str) -> Any:
    return json.loads(text, strict=False)


def _tags(text: str, options: Mapping[str, Any]) -> Any:
    found: dict[str, list[Any]] = {}
    for tag in regex.finditer(options["tag_pattern"], text, regex.DOTALL, timeout=SECONDS):
        choice = options.get("value_parser_by")
        parser = (choice and choice["parsers"].get(tag[choice["group"]])) or options.get("value_parser")
        found.setdefault(tag["key"], []).append(_inner(tag["value"], parser))
    return {key: each if options.get("merge_duplicates") and each[1:] else each[-1] for key, each in found.items()}


def _lines(text: str, options: Mapping[str, Any]) -> Any:
    pairs = (line.partition(options.get("kv_sep", ":")) for line in text.split(options.get("line_sep", "\n")))
    return {key.strip(): _inner(value.strip(), options.get("value_parser")) for key, sign, value in pairs if sign}


def _inner(text: str, parser: Mapping[str, Any] | None) -> Any:
    return READERS[parser.get("name", "text")](text, parser.get("args", {})) if parser else text


READERS: dict[str, Callable[[str, Mapping[str, Any]], Any]] = {
    "text": lambda text, options: text.strip() if options.get("strip", True) else text,
    "int": lambda text, _: int(text),
    "float": lambda text, _: float(text),
    "bool": lambda text, _: text.strip().lower() in ("true", "1"),
    "json": _json,
    "python-call-list": _python_calls,
    "xml-inline": _tags,
    "kv-lines": _lines,
}


def filled(transform: Any, values: Mapping[str, Any]) -> Any:
    """With the value for each string such as "{content.name}"."""
    if isinstance(transform, dict):
        return {key: filled(each, values) for key, each in transform.items()}
    if isinstance(transform, list):
        return [filled(each, values) for each in transform]
    if not (isinstance(transform, str) and regex.fullmatch(r"\{[\w.]+\}", transform)):
        return transform
    found: Any = values
    for key in transform[1:-1].split("."):
        found = found[key]
    return found
