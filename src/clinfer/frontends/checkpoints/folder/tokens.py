"""A folder's tokenizer files and chat template as a vocabulary."""

from pathlib import Path
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.folder import pipeline
from clinfer.frontends.checkpoints.folder.documents import interpreting, read_json
from clinfer.frontends.checkpoints.vocabulary import BYTE_TOKENS, SPACE_MARK, Pipeline, Scores, TokenType, Vocabulary
from clinfer.frontends.sources import mapped

_TEMPLATES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
FILES = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.json", *_TEMPLATES.values()
_UNSUPPORTED = (
    "split_special_tokens", "fix_mistral_regex",
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
)  # fmt: skip


def read(folder: Path, name: str, model_type: str, size: int, ends: set[int]) -> Vocabulary:
    """`size` is the number of embeddings, which is often rounded up beyond the last token."""
    path, settings_path = folder / "tokenizer.json", folder / "tokenizer_config.json"
    tokenizer, settings = read_json(path), read_json(settings_path, is_needed=False)
    with interpreting(settings_path):
        if key := next(filter(settings.get, _UNSUPPORTED), None):
            raise ModelError(f"'{settings_path}' sets {key}, which is not supported")
        if "added_tokens_decoder" not in settings:
            settings |= read_json(folder / "special_tokens_map.json", is_needed=False)
        later = {int(number): each for number, each in settings.get("added_tokens_decoder", {}).items()}
        roles, extras = _named_tokens(settings)
        template, tool_template = (_template(folder, settings, each) for each in _TEMPLATES)
    with interpreting(path):
        added = {each["id"]: each for each in tokenizer.get("added_tokens", [])} | later
        tokens, types = _tokens(tokenizer["model"].get("vocab", {}), added, size)
        ids = dict(zip(tokens, range(size), strict=True))
        types[[ids[text] for text in (*roles.values(), *extras) if text in ids]] = TokenType.CONTROL
        merging = pipeline.merging(path, tokenizer, settings, model_type, ids, size)
        if isinstance(merging, Scores):
            types[[ids[text] for text in BYTE_TOKENS if text in ids]] = TokenType.BYTE
        takes_prefix = isinstance(merging, Scores) and merging.space_prefix == "all"
        for key in "single_word", *["normalized"] * takes_prefix:
            if found := [each["content"] for each in added.values() if each.get(key)]:
                raise ModelError(f"'{path}' sets {key} for the token {found[0]!r:.40}, which is not supported")
        before, after = (tuple(ids[text] for text in each) for each in pipeline.surrounding(path, tokenizer))
        # A model that was tuned for chat often names the end of its turns only here.
        ends = ends | {ids[text] for text in [roles.get("eos_token")] if text in ids}
        model = tokenizer["model"]
        unknown = model.get("unk_id", ids.get(model.get("unk_token"))) if isinstance(merging, Pipeline) else None
        return Vocabulary(
            name, tokens, types, merging, ends, roles, before, after, unknown, template, tool_template,
            settings.get("response_template"), template_is_whole=True,
            normalizes=pipeline.normalizes(tokenizer),
            strip_left={each["content"] for each in added.values() if each.get("lstrip")},
            strip_right={each["content"] for each in added.values() if each.get("rstrip")},
        )  # fmt: skip


def _tokens(ordinary: dict[str, int] | list[Any], added: dict[int, Any], size: int) -> tuple[list[str], Any]:
    is_listed = isinstance(ordinary, list)  # with scores
    texts = {n: each[0] for n, each in enumerate(ordinary)} if is_listed else {n: x for x, n in dict(ordinary).items()}
    kinds = dict.fromkeys(texts, TokenType.NORMAL)
    for number, token in added.items():
        if token.get("special"):
            texts[number], kinds[number] = token["content"], TokenType.CONTROL
        else:
            texts[number], kinds[number] = token["content"].replace(SPACE_MARK, " "), TokenType.USER_DEFINED
    tokens = [texts.get(number, f"[PAD{number}]") for number in range(size)]
    return tokens, np.array([kinds.get(number, TokenType.UNUSED) for number in range(size)], np.int32)


def _named_tokens(settings: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Special tokens with a role, such as eos_token, and those without."""
    extras = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = {key: each for key, each in settings.items() if key.endswith("_token") and isinstance(each, str | dict)}
    named, extras = (named | extras, []) if isinstance(extras, dict) else (named, extras)
    return {role: _text(each) for role, each in named.items()}, list(map(_text, extras))


def _text(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _template(folder: Path, settings: dict[str, Any], name: str) -> str | None:
    if (path := folder / _TEMPLATES[name]).exists():
        with interpreting(path):
            return mapped(path)[:].decode("utf-8-sig").replace("\r\n", "\n")
    key = "chat_template"
    found = settings.get(key) or read_json(folder / "chat_template.json", is_needed=False).get(key)
    named = {each["name"]: each["template"] for each in found} if isinstance(found, list) else {"default": found}
    return found if isinstance(found := named.get(name), str) else None
