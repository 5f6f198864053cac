"""A folder's tokenizer and chat template, as GGUF's vocabulary."""

from pathlib import Path
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.gguf import vocabulary
from clinfer.frontends.gguf.folder.config import Config
from clinfer.frontends.gguf.folder.documents import interpreting, read_json
from clinfer.frontends.gguf.vocabulary import SPACE_MARK, TokenType
from clinfer.frontends.sources import mapped

FILES = (
    "tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja", "chat_template.json",
)  # fmt: skip


def read(folder: Path, config: Config, size: int) -> dict[str, Any]:
    """`size` is the number of embeddings, which is often rounded up beyond the last token."""
    path, settings_path = folder / "tokenizer.json", folder / "tokenizer_config.json"
    tokenizer, settings = read_json(path), read_json(settings_path, is_needed=False)
    with interpreting(path):
        if tokenizer["model"].get("type", "BPE") != "BPE":
            raise ModelError(f"'{path}' holds a {tokenizer['model']['type']} tokenizer, which is not supported")
        tokens, types = _tokens(tokenizer, size)
        ids = dict(zip(tokens, range(size), strict=True))
        metadata = (
            _sentencepiece(tokenizer, ids, types)
            if tokenizer["model"].get("byte_fallback")
            else _bytes(tokenizer, path)
        )
        eaters = [each["content"] for each in tokenizer.get("added_tokens", []) if each.get("rstrip")]
        first = _first_token(tokenizer)
    with interpreting(settings_path):
        named = {role: _text(settings.get(f"{role}_token")) for role in ("bos", "eos")}
        named["bos"] = first or named["bos"]
        special = {
            role: ids.get(text, _listed(config.entries.get(f"{role}_token_id"))[0]) for role, text in named.items()
        }
        template = _template(folder, settings)
    ends = _listed(read_json(folder / "generation_config.json", is_needed=False).get("eos_token_id"))
    special |= zip(("eot", "eom"), (each for each in ends if each != special["eos"]), strict=False)
    return {
        **metadata,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.add_bos_token": bool(first or settings.get("add_bos_token")),
        **{f"tokenizer.ggml.{role}_token_id": number for role, number in special.items() if number is not None},
        **({"tokenizer.chat_template": template} if template else {}),
        vocabulary.SPACE_EATERS: eaters,
    }


def _tokens(tokenizer: dict[str, Any], size: int) -> tuple[list[str], Any]:
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(texts, TokenType.NORMAL)
    for added in tokenizer.get("added_tokens", []):
        text, number = added["content"], added["id"]
        if added.get("special") or (text.startswith("<|") and text.endswith("|>")):
            texts[number], kinds[number] = text, TokenType.CONTROL
        else:
            texts[number], kinds[number] = text.replace(SPACE_MARK, " "), TokenType.USER_DEFINED
    tokens = [texts.get(number, f"[PAD{number}]") for number in range(size)]
    return tokens, np.array([kinds.get(number, TokenType.UNUSED) for number in range(size)], np.int32)


def _sentencepiece(tokenizer: dict[str, Any], ids: dict[str, int], types: Any) -> dict[str, Any]:
    """A token scores by the first merge that makes it."""
    merges = tokenizer["model"]["merges"]
    ranks = {"".join(_pair(merge)): rank for rank, merge in reversed(list(enumerate(merges)))}
    scores = np.zeros(len(types), np.float32)
    scores[list(ids.values())] = [-ranks.get(text, len(merges)) for text in ids]
    types[[ids[text] for text in vocabulary.BYTE_TOKENS if text in ids]] = TokenType.BYTE
    steps = {step["type"]: step for part in ("normalizer", "pre_tokenizer") for step in _steps(tokenizer, part)}
    scheme = steps["Metaspace"].get("prepend_scheme", "always") if "Metaspace" in steps else "never"
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.scores": scores,
        "tokenizer.ggml.add_space_prefix": "Prepend" in steps or scheme != "never",
        vocabulary.PREFIXES_ONLY_FIRST: scheme == "first",
    }


def _bytes(tokenizer: dict[str, Any], path: Path) -> dict[str, Any]:
    splits, steps = [], _steps(tokenizer, "normalizer") + _steps(tokenizer, "pre_tokenizer")
    for step in steps:
        match step:
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}:
                splits.append(pattern)
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}:
                splits.append(pattern)  # these patterns match all text, so nothing is removed
            case {"type": "Digits"}:
                splits.append(r"\p{N}" if step.get("individual_digits") else r"\p{N}+")
            case {"type": "ByteLevel"} if not step.get("add_prefix_space"):
                splits += [vocabulary.GPT2_SPLIT] * step.get("use_regex", True)
            case _ if step["type"] != "NFC":
                raise ModelError(f"'{path}' has a step that is not supported: {step!r:.200}")
    if not any(step["type"] == "ByteLevel" for step in steps):
        raise ModelError(f"'{path}' has neither byte-level tokens nor a fallback to bytes, which is not supported")
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.merges": [" ".join(_pair(merge)) for merge in tokenizer["model"]["merges"]],
        vocabulary.SPLITS: splits,
        vocabulary.WHOLE_WORDS: bool(tokenizer["model"].get("ignore_merges")),
        vocabulary.NFC: any(step["type"] == "NFC" for step in steps),
    }


def _first_token(tokenizer: dict[str, Any]) -> str | None:
    """The one that goes before every text."""
    for step in _steps(tokenizer, "post_processor"):
        match step:
            case {"single": [{"SpecialToken": {"id": str(text)}}, *_]}:
                return text
    return None


def _template(folder: Path, settings: dict[str, Any]) -> Any:
    if (path := folder / "chat_template.jinja").exists():
        with interpreting(path):
            return mapped(path)[:].decode("utf-8-sig")
    found = (settings | read_json(folder / "chat_template.json", is_needed=False)).get("chat_template")
    return {each["name"]: each["template"] for each in found}.get("default") if isinstance(found, list) else found


def _steps(tokenizer: dict[str, Any], part: str) -> list[dict[str, Any]]:
    step = tokenizer.get(part) or {}
    sequence = [each for key in ("normalizers", "pretokenizers", "processors") for each in step.get(key, [])]
    return sequence if not step or step["type"] == "Sequence" else [step]


def _pair(merge: str | list[str]) -> list[str]:
    return merge.split(" ") if isinstance(merge, str) else merge


def _text(token: Any) -> Any:
    return token["content"] if isinstance(token, dict) else token


def _listed(ids: Any) -> list[Any]:
    return ids if isinstance(ids, list) and ids else [ids]
