"""What a tool's JSON schema says of the types of its arguments."""

import json
from collections.abc import Mapping
from typing import Any

from clinfer.llm.chat.asking import Schema

_TYPES = {
    type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object",
}  # fmt: skip
_PYTHON = {"True": "true", "False": "false", "None": "null"}
ANNOTATIONS = frozenset(["title", "description", "default", "examples", "deprecated", "$schema", "$comment"])


def is_plain_text(schema: Any) -> bool:
    """Whether any string will do, or any from a list. A grammar lets only such a value go without JSON's quotes."""
    is_string = isinstance(schema, Mapping) and schema.get("type") == "string"
    return is_string and schema.keys() <= ANNOTATIONS | {"type", "enum"}


def typed(arguments: Mapping[str, Any], schema: Schema, *, are_bare: bool, is_exact: bool) -> dict[str, Any]:
    """`are_bare` if the model wrote every value as text, with no quotes, and `is_exact` if a grammar held it."""
    properties = found if isinstance(found := schema.get("properties"), Mapping) else {}

    def convert(value: Any, own: Any) -> Any:
        if is_exact:
            return json.loads(value) if are_bare and not is_plain_text(own) else value
        kinds = _kinds(own, schema)
        if not isinstance(value, str):
            return json.dumps(value) if kinds == {"string"} and isinstance(value, int | float) else value
        try:
            read = json.loads(_PYTHON.get(value.strip(), value))
            json.dumps(read, allow_nan=False)
        except ValueError:
            return value
        read = int(read) if isinstance(read, float) and read.is_integer() and "integer" in kinds else read
        kinds |= {"integer"} if "number" in kinds else set()
        is_other = _TYPES[type(read)] in kinds - {"string"} or (not kinds and not isinstance(read, str))
        return read if is_other and (are_bare or (kinds and "string" not in kinds)) else value

    return {key: convert(value, properties.get(key)) for key, value in arguments.items()}


def _kinds(schema: Any, root: Schema) -> set[str]:
    """The types that it allows; none if it does not say."""
    kinds, waiting, seen = set[str](), [schema], set[int]()
    while waiting:
        if not isinstance(own := waiting.pop(), Mapping) or id(own) in seen:
            continue
        seen.add(id(own))
        kinds |= {each for each in _listed(own.get("type")) if isinstance(each, str)}
        kinds |= {_TYPES[type(each)] for each in _listed(own.get("enum")) + ([own["const"]] if "const" in own else [])}
        waiting += [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(own.get(key))]
        if isinstance(path := own.get("$ref"), str):
            target: Any = root
            for key in path.split("/")[1:]:
                target = target.get(key) if isinstance(target, Mapping) else None
            waiting.append(target)
    return kinds


def _listed(entry: Any) -> list[Any]:
    return entry if isinstance(entry, list) else [] if entry is None else [entry]
