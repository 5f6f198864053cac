"""A tool, and calls of it."""

import json

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "exact": {"type": "boolean"},
        "hours": {"type": "array", "items": {"$ref": "#/$defs/hour"}, "maxItems": 3},
        "unit": {"type": "string", "enum": ["C", "F"]},
        "zip": {"type": "string"},
    },
    "required": ["city"],
    "$defs": {"hour": {"type": "integer", "minimum": 0, "maximum": 23}},
}
TOOLS = [{"type": "function", "function": {"name": "get-weather", "description": "Forecast", "parameters": PARAMETERS}}]
FIRST = {"city": "Köln (a=b), {x}: y", "days": 3, "exact": True, "hours": [6, 18], "unit": "C", "zip": "50667"}
SECOND = {"city": "Oslo"}
ASK = [{"role": "user", "content": "Weather?"}]


def call(arguments, identity="abcdefghi"):
    return {"id": identity, "type": "function", "function": {"name": "get-weather", "arguments": json.dumps(arguments)}}


def arguments_of(message):
    assert all(each["function"]["name"] == "get-weather" for each in message["tool_calls"] or ())
    return [json.loads(each["function"]["arguments"]) for each in message["tool_calls"] or ()]
