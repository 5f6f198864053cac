"""The steps of a tokenizer.json. Each is understood or refused."""

from pathlib import Path
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.vocabulary import (
    GPT2_SPLIT,
    SCHEMES,
    SPACE_MARK,
    BytePairs,
    Pipeline,
    Scores,
    SpacePrefix,
)

Document = dict[str, Any]


def merging(
    path: Path, tokenizer: Document, settings: Document, model_type: str, ids: dict[str, int], size: int
) -> BytePairs | Scores | Pipeline:
    model, own_class = tokenizer["model"], str(settings.get("tokenizer_class")).removesuffix("Fast")
    if (kind := kind_of(model)) in ("WordPiece", "Unigram"):
        return Pipeline(tokenizer.get("normalizer"), tokenizer.get("pre_tokenizer"), model | {"type": kind})
    if kind != "BPE":
        raise ModelError(f"'{path}' holds a {kind} tokenizer, which is not supported")
    steps = [each for part in ("normalizer", "pre_tokenizer") for each in _steps(tokenizer, part)]
    steps = [each for each in steps if each["type"] != "NFC"]
    pairs = [each.split(" ") if isinstance(each, str) else each for each in model["merges"]]
    unsupported = "dropout", "continuing_subword_prefix", "end_of_word_suffix"
    if key := next(filter(model.get, unsupported + ("ignore_merges",) * bool(model.get("byte_fallback"))), None):
        raise ModelError(f"'{path}' sets {key}, which is not supported")
    if not model.get("byte_fallback"):
        if settings.get("add_prefix_space") and own_class in ("GPT2Tokenizer", "Qwen2Tokenizer"):
            raise ModelError(f"'{path.with_stem('tokenizer_config')}' sets add_prefix_space, which is not supported")
        return BytePairs(list(map(" ".join, pairs)), _splits(path, steps), bool(model.get("ignore_merges")))

    # A token scores by the first merge that makes it.
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(pairs)))}
    scores = np.zeros(size, np.float32)
    scores[list(ids.values())] = [-ranks.get(text, len(pairs)) for text in ids]
    if own_class == "LlamaTokenizer" and model_type not in ("mistral", "phi3"):  # transformers then ignores the steps
        prefix: SpacePrefix = "missing" if settings.get("legacy") else "first"
        return Scores(scores, "none" if settings.get("add_prefix_space") is False else prefix)
    return Scores(scores, *_spacing(path, steps))


def kind_of(model: Document) -> str:
    """Older files do not say."""
    usual = "Unigram" if "unk_id" in model else "WordPiece" if "max_input_chars_per_word" in model else "BPE"
    return str(model.get("type", usual))


def normalizes(tokenizer: Document) -> bool:
    return any(step["type"] == "NFC" for step in _steps(tokenizer, "normalizer"))


def surrounding(path: Path, tokenizer: Document) -> tuple[list[str], list[str]]:
    """The tokens that go before every text, and those that go after."""
    for step in _steps(tokenizer, "post_processor"):
        if step["type"] == "TemplateProcessing":
            texts = [each.get("SpecialToken", {}).get("id") for each in step["single"]]
            return texts[: texts.index(None)], texts[texts.index(None) + 1 :]
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            return step["cls"][:1], step["sep"][:1]
        if step["type"] != "ByteLevel":
            raise _unsupported(path, step)
    return [], []


def _splits(path: Path, steps: list[Document]) -> list[str]:
    splits = []
    for step in steps:
        match step:
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}:
                splits.append(pattern)
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}:
                splits.append(pattern)  # these patterns match all text, so nothing is removed
            case {"type": "Digits"}:
                splits.append(r"\p{N}" if step.get("individual_digits") else r"\p{N}+")
            case {"type": "ByteLevel"} if not step.get("add_prefix_space"):
                splits += [GPT2_SPLIT] * step.get("use_regex", True)
            case _:
                raise _unsupported(path, step)
    if not any(step["type"] == "ByteLevel" for step in steps):
        raise ModelError(f"'{path}' has neither byte-level tokens nor a fallback to bytes, which is not supported")
    return splits


def _spacing(path: Path, steps: list[Document]) -> tuple[SpacePrefix, bool]:
    """Which texts get a space before them, and whether merges stop at spaces."""
    prefix: SpacePrefix = "none"
    splits_words = are_marked = False
    for step in steps:
        match step:
            case {"type": "Prepend", "prepend": mark} if mark == SPACE_MARK:
                prefix = "all"
            case {"type": "Replace", "pattern": {"String": " "}, "content": mark} if mark == SPACE_MARK:
                are_marked = True
            case {"type": "Split", "pattern": {"String": " "}} if are_marked:
                pass  # Gemma's, which finds no space left
            case {"type": "Metaspace"} if step.get("replacement", SPACE_MARK) == SPACE_MARK:
                scheme = step.get("prepend_scheme", "always" if step.get("add_prefix_space", True) else "never")
                prefix, splits_words = "all" if prefix == "all" else SCHEMES[scheme], step.get("split", True)
            case _:
                raise _unsupported(path, step)
    return prefix, splits_words


def _steps(tokenizer: Document, part: str) -> list[Document]:
    step = tokenizer.get(part) or {}
    sequence = [each for key in ("normalizers", "pretokenizers", "processors") for each in step.get(key, [])]
    return sequence if not step or step["type"] == "Sequence" else [step]


def _unsupported(path: Path, step: Document) -> ModelError:
    return ModelError(f"'{path}' has a step that is not supported: {step!r:.200}")
