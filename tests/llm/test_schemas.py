import json
import random

import jsonschema
import pytest

import clinfer
from clinfer.errors import InputError
from tests.llm.scripted import END, dictate, write_scripted
from tests.llm.tools import ASK
from tests.llm.vocabularies import CHATML

FREELY = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
LEAVES = [
    {"type": "boolean"}, {"type": "null"}, {"type": "integer", "minimum": -40, "maximum": 1200},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    {"type": "integer", "multipleOf": 7, "minimum": 0, "maximum": 99},
    {"type": "string", "minLength": 2, "maxLength": 12}, {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    {"type": "string", "format": "date"}, {"enum": ["é", 'say "hi"', 3, None]}, {"const": "<think>"},
    {"type": ["string", "null"], "maxLength": 6}, {"$ref": "#/$defs/point"},
]  # fmt: skip
POINT = {"type": "array", "prefixItems": [{"type": "boolean"}, {"enum": [1, 2]}], "items": False}


def random_schema(generator, depth=0):
    kind = generator.choice(
        ["object", "array", "anyOf", "leaf", "leaf"][depth * 2 :] if depth else ["object"] * 3 + ["array"]
    )
    if kind == "leaf":
        return generator.choice(LEAVES)
    parts = [random_schema(generator, depth + 1) for _ in range(generator.randint(1, 4))]
    names = generator.sample(["name", "age", "tags", "größe", "a b", "id"], len(parts))
    return {
        "object": {
            "type": kind,
            "properties": dict(zip(names, parts, strict=True)),
            "required": names[:2],
            "additionalProperties": False,
        },
        "array": {"type": kind, "items": parts[0], "minItems": 1, "maxItems": 3},
        "anyOf": {"anyOf": parts},
    }[kind] | ({} if depth else {"$defs": {"point": POINT}})


def under(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def check_random_schemas(model, count):
    """Read in turn, so that rows with different masks share steps."""
    schemas = [random_schema(random.Random(seed)) for seed in range(count)]
    for first in range(0, count, 25):
        some = schemas[first : first + 25]
        replies = [
            model.chat(ASK, 2000, response_format=under(x), seed=first + n, **FREELY) for n, x in enumerate(some)
        ]
        while [each for each in [next(reply, None) for reply in replies] if each]:
            pass
        for schema, reply in zip(some, replies, strict=True):
            assert reply.ending == "model"
            jsonschema.validate(json.loads(reply.message["content"]), schema, format_checker=jsonschema.FormatChecker())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return clinfer.LanguageModel(write_scripted(tmp_path_factory.mktemp("model")))


def test_every_reply_fits_its_schema(model):
    check_random_schemas(model, 25)


@pytest.mark.slow
def test_every_reply_of_smollm_fits_its_schema():
    with clinfer.LanguageModel("hf:HuggingFaceTB/SmolLM2-135M-Instruct", quantize="Q8_0") as model:
        check_random_schemas(model, 200)


@pytest.mark.parametrize(("kind", "ending"), [("number", "model"), ("string", "max_tokens")])
def test_only_a_text_may_have_decimals_without_end(tmp_path, kind, ending):
    model = clinfer.LanguageModel(write_scripted(tmp_path, sayings=['"7', "7.00"]))
    reply = model.chat(
        ASK, 40, response_format=under({"type": kind}), logit_bias={ord("7"): 2, model.tokenize(END)[0]: 1}
    )
    assert "".join(reply).lstrip('"').startswith("7." + "0" * 24) and reply.ending == ending


def test_json_mode(model):
    liking = dict.fromkeys(b'"}]', 4)
    for seed in range(5):
        reply = model.chat(ASK, response_format={"type": "json_object"}, seed=seed, logit_bias=liking, **FREELY)
        assert isinstance(json.loads("".join(reply)), dict)


@pytest.mark.parametrize("added", [[], ["<think>", "</think>"]])
@pytest.mark.parametrize("opening", ["", "<think>\n"])
def test_a_model_may_reason_before_its_json(tmp_path, added, opening):
    source = CHATML + "{# <think> #}{% if add_generation_prompt %}" + opening + "{% endif %}"
    model = clinfer.LanguageModel(write_scripted(tmp_path, source, added=added))
    said = "<think>\nNot {json} </b></think>\n\n[1, 2]".removeprefix(opening)
    reply = dictate(model, said).chat(ASK, response_format=under({"type": "array"}))
    assert ("".join(reply), reply.message["reasoning_content"]) == ("[1, 2]", "Not {json} </b>")


def test_a_grammar_outranks_suppressed_tokens(tmp_path):
    model = clinfer.LanguageModel(write_scripted(tmp_path, generation={"suppress_tokens": [ord("7")]}))
    reply = model.chat(ASK, response_format=under({"const": 7}))
    assert ("".join(reply), model.detokenize(reply.ids)) == ("7", "7" + END)


@pytest.mark.parametrize(
    ("response_format", "cause"),
    [
        ({"type": "xml"}, "must be"),
        (under({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (under({"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}), "uniqueItems"),
        (under({"type": "integer", "minimum": 2, "maximum": 1}), "cannot be held"),
        (under({"$ref": "#/$defs/absent"}), "cannot be held"),
        (under({"enum": ["x" * 2**20]}), "limit"),
    ],
)
def test_a_schema_that_cannot_be_kept_is_refused_at_the_call(model, response_format, cause):
    with pytest.raises(InputError, match=cause):
        model.chat(ASK, response_format=response_format)
