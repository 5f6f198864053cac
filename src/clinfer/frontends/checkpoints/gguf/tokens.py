"""A GGUF file's tokenizer keys as a vocabulary, with what llama.cpp takes for granted."""

import base64
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.gguf.splits import PRE_TOKENIZERS
from clinfer.frontends.checkpoints.vocabulary import (
    SCHEMES,
    SPACE_MARK,
    BytePairs,
    Pipeline,
    Scores,
    TokenType,
    Vocabulary,
)

# Many files name only one of the tokens that end a reply, so the others are known by their text.
_END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_END_TEXTS = (
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>", "<end_of_turn>",
    "<end_of_utterance>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>",
    "<|return|>", "<|call|>", "<turn|>", "<|tool_response>",
)  # fmt: skip
# These end it only as control tokens: Gemma's </s> is an HTML tag.
_CONTROL_END_TEXTS = "</s>", "<eos>", "<EOT>", "_<EOT>", "<fim_pad>", "<PAD>", "<reponame>"
_UNSUPPORTED = "remove_extra_whitespaces", "normalizer.lowercase", "normalizer.strip_accents"
_ROLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}


class _Keys:
    def __init__(self, name: str, metadata: Mapping[str, Any]) -> None:
        self.name, self._metadata = name, metadata

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        found = self._metadata.get(f"tokenizer.ggml.{key}", default)
        if not isinstance(found, kind):
            raise ModelError(f"'{self.name}' is damaged: its tokenizer.ggml.{key} is missing or of the wrong type")
        return found

    def per_token(self, key: str, default: int) -> Any:
        count = len(self.get("tokens", list))
        found = self.get(key, np.ndarray, np.full(count, default))
        if len(found) != count:
            raise ModelError(f"'{self.name}' has {count} tokens, but {len(found)} in tokenizer.ggml.{key}")
        return found

    def token(self, role: str, default: int = -1) -> tuple[int, ...]:
        """One, or none."""
        found = self.get(f"{role}_token_id", int, default)
        return (found,) if 0 <= found < len(self.get("tokens", list)) else ()


def suppressed(name: str, metadata: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, _Keys(name, metadata).get("suppress_tokens", np.ndarray, np.empty(0))))


def read(name: str, metadata: Mapping[str, Any]) -> Vocabulary:
    keys = _Keys(name, metadata)
    if keys.get("model", str, "none") in ("bert", "t5"):
        return _for_encoder(keys)
    merging, adds_bos = _merging(keys)
    for key in _UNSUPPORTED:
        if keys.get(key, int, False):
            raise ModelError(f"'{name}' sets tokenizer.ggml.{key}, which is not supported")
    tokens, types = keys.get("tokens", list), keys.per_token("token_type", TokenType.NORMAL).copy()
    usual = {"bos": 1, "eos": 2} if isinstance(merging, Scores) else {}
    named = {role: keys.token(role, usual.get(role, -1)) for role in (*_ROLES, *_END_ROLES)}

    ids = _ids(tokens)
    ends = {ids[text] for text in _END_TEXTS if text in ids} | {each for role in _END_ROLES for each in named[role]}
    ends |= {ids[text] for text in _CONTROL_END_TEXTS if text in ids and types[ids[text]] == TokenType.CONTROL}
    if "<|return|>" in ids:  # gpt-oss has it between its thinking and its answer
        ends -= {ids.get("<|end|>", -1)}
    types[list(ends)] = TokenType.CONTROL
    # Phi-3's special tokens take the white space after them, and its files show that only by their name.
    is_phi3 = re.search("phi-?3", str(metadata.get("general.name")), re.IGNORECASE)
    specials = np.flatnonzero(np.isin(types, [TokenType.CONTROL, TokenType.USER_DEFINED])) if is_phi3 else ()
    template, tool_template = (metadata.get(f"tokenizer.chat_template{each}") for each in ("", ".tool_use"))
    return Vocabulary(
        name, tokens, types, merging, ends,
        roles={ours: tokens[each] for role, ours in _ROLES.items() for each in named[role]},
        before=named["bos"] if keys.get("add_bos_token", int, adds_bos) else (),
        after=named["eos"] if keys.get("add_eos_token", int, False) else (),
        template=template if isinstance(template, str) else None,
        tool_template=tool_template if isinstance(tool_template, str) else None,
        normalizes=bool(keys.get("normalizer.nfc", int, False)),
        strip_right={tokens[each] for each in specials} - {"<unk>", "<s>", "<|endoftext|>"},
    )  # fmt: skip


def _merging(keys: _Keys) -> tuple[BytePairs | Scores | Pipeline, bool]:
    """And whether a text takes the start token, unless the file says."""
    kind = keys.get("model", str, "none")
    if kind == "llama":
        scheme = keys.get("metaspace.prepend_scheme", str, "")
        prefix = SCHEMES.get(scheme, "all") if keys.get("add_space_prefix", int, True) else "none"
        return Scores(keys.per_token("scores", 0), prefix), True
    if kind == "gemma4":  # SentencePiece's tokens, but with a list of merges
        spaces = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
        lines = {"type": "Split", "pattern": {"Regex": r"\n+"}, "behavior": "Isolated", "invert": False}
        model = {"vocab": _ids(keys.get("tokens", list)), "merges": keys.get("merges", list), "byte_fallback": True}
        return Pipeline(spaces, lines, model), True
    if kind != "gpt2":
        raise ModelError(f"'{keys.name}' has the tokenizer {kind!r:.40}; clinfer has llama, gpt2, gemma4, bert and t5")
    if (name := keys.get("pre", str, "") or "default") not in PRE_TOKENIZERS:
        raise ModelError(f"'{keys.name}' has the pre-tokenizer {name!r:.40}; clinfer has {', '.join(PRE_TOKENIZERS)}")
    if keys.get("add_space_prefix", int, False):
        raise ModelError(f"'{keys.name}' sets tokenizer.ggml.add_space_prefix, which byte-level tokens cannot take")
    rule = PRE_TOKENIZERS[name]
    return BytePairs(keys.get("merges", list), rule.splits, rule.whole_words), rule.adds_bos


def _for_encoder(keys: _Keys) -> Vocabulary:
    """BERT's WordPiece, whose files mark where words start rather than where they go on, or XLM-RoBERTa's Unigram."""
    tokens, types = keys.get("tokens", list), keys.per_token("token_type", TokenType.NORMAL)
    is_bert = keys.get("model", str) == "bert"
    (unknown,), before = keys.token("unknown", 100 if is_bert else 3) or (0,), keys.token("bos", 101 if is_bert else 0)
    after = keys.token("seperator", 102) if is_bert else keys.token("eos", 2)  # the format spells it so
    if is_bert:
        tokens = [
            text if kind != TokenType.NORMAL else text[1:] if text.startswith(SPACE_MARK) else f"##{text}"
            for text, kind in zip(tokens, types, strict=True)
        ]
        lowercases = bool(keys.get("normalizer.lowercase", int, True))
        steps = Pipeline(
            {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": lowercases}
            | {"strip_accents": bool(keys.get("normalizer.strip_accents", int, lowercases))},
            {"type": "BertPreTokenizer"},
            {"type": "WordPiece", "vocab": _ids(tokens), "unk_token": tokens[unknown]}
            | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        )
    else:
        table = base64.b64encode(keys.get("precompiled_charsmap", np.ndarray, np.empty(0)).tobytes()).decode()
        normalizers: list[Any] = [{"type": "Precompiled", "precompiled_charsmap": table}] if table else []
        if keys.get("remove_extra_whitespaces", int, False):
            normalizers += [{"type": "Replace", "pattern": {"Regex": r"\A +| +\z|(?<= ) +"}, "content": ""}]
        scheme = "always" if keys.get("add_space_prefix", int, False) else "never"
        scored = list(zip(tokens, keys.per_token("scores", 0).tolist(), strict=True))
        steps = Pipeline(
            {"type": "Sequence", "normalizers": normalizers},
            {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": scheme, "split": True},
            {"type": "Unigram", "vocab": scored, "unk_id": unknown},
        )
    return Vocabulary(
        keys.name, tokens, types, steps, ends=(), roles={}, unknown=unknown,
        before=before if keys.get("add_bos_token", int, True) else (), after=after,
    )  # fmt: skip


def _ids(tokens: list[str]) -> dict[str, int]:
    return dict(zip(tokens, range(len(tokens)), strict=True))
