"""A GGUF file's tokenizer keys as a vocabulary, with what llama.cpp takes for granted."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.gguf.splits import PRE_TOKENIZERS
from clinfer.frontends.checkpoints.vocabulary import SCHEMES, BytePairs, Scores, TokenType, Vocabulary

# Many files name only one of the tokens that end a reply, so the others are known by their text.
_END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_END_TEXTS = (
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>", "<end_of_turn>",
    "<end_of_utterance>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>",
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
    merging, adds_bos = _merging(keys)
    for key in _UNSUPPORTED:
        if keys.get(key, int, False):
            raise ModelError(f"'{name}' sets tokenizer.ggml.{key}, which is not supported")
    tokens, types = keys.get("tokens", list), keys.per_token("token_type", TokenType.NORMAL).copy()
    usual = {"bos": 1, "eos": 2} if isinstance(merging, Scores) else {}
    named = {role: keys.token(role, usual.get(role, -1)) for role in (*_ROLES, *_END_ROLES)}

    ids = dict(zip(tokens, range(len(tokens)), strict=True))
    ends = {ids[text] for text in _END_TEXTS if text in ids} | {each for role in _END_ROLES for each in named[role]}
    ends |= {ids[text] for text in _CONTROL_END_TEXTS if text in ids and types[ids[text]] == TokenType.CONTROL}
    types[list(ends)] = TokenType.CONTROL
    # Phi-3's special tokens take the white space after them, and its files show that only by their name.
    is_phi3 = re.search("phi-?3", str(metadata.get("general.name")), re.IGNORECASE)
    specials = np.flatnonzero(np.isin(types, [TokenType.CONTROL, TokenType.USER_DEFINED])) if is_phi3 else ()
    template = metadata.get("tokenizer.chat_template")
    return Vocabulary(
        name, tokens, types, merging, ends,
        roles={ours: tokens[each] for role, ours in _ROLES.items() for each in named[role]},
        before=named["bos"] if keys.get("add_bos_token", int, adds_bos) else (),
        after=named["eos"] if keys.get("add_eos_token", int, False) else (),
        template=template if isinstance(template, str) else None,
        normalizes=bool(keys.get("normalizer.nfc", int, False)),
        strip_right={tokens[each] for each in specials} - {"<unk>", "<s>", "<|endoftext|>"},
    )  # fmt: skip


def _merging(keys: _Keys) -> tuple[BytePairs | Scores, bool]:
    """And whether a text takes the start token, unless the file says."""
    kind = keys.get("model", str, "none")
    if kind == "llama":
        scheme = keys.get("metaspace.prepend_scheme", str, "")
        prefix = SCHEMES.get(scheme, "all") if keys.get("add_space_prefix", int, True) else "none"
        return Scores(keys.per_token("scores", 0), prefix), True
    if kind != "gpt2":
        raise ModelError(f"'{keys.name}' has the tokenizer {kind!r:.40}; clinfer has llama and gpt2")
    if (name := keys.get("pre", str, "") or "default") not in PRE_TOKENIZERS:
        raise ModelError(f"'{keys.name}' has the pre-tokenizer {name!r:.40}; clinfer has {', '.join(PRE_TOKENIZERS)}")
    if keys.get("add_space_prefix", int, False):
        raise ModelError(f"'{keys.name}' sets tokenizer.ggml.add_space_prefix, which byte-level tokens cannot take")
    rule = PRE_TOKENIZERS[name]
    return BytePairs(keys.get("merges", list), rule.splits, rule.whole_words), rule.adds_bos
