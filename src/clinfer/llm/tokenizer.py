"""Text to tokens and back, from a checkpoint's vocabulary, as llama.cpp does it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np

from clinfer.errors import InputError, ModelError
from clinfer.frontends.gguf import vocabulary
from clinfer.frontends.gguf.checkpoint import Checkpoint
from clinfer.frontends.gguf.vocabulary import TokenType
from clinfer.llm.merging import ByteLevel, SentencePiece
from clinfer.llm.splits import FAMILIES, Family

# Many files name only one of the tokens that end a reply, so the others are known by their text.
_END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_END_TEXTS = (
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", "<eos>",
    "</s>", "<EOT>", "_<EOT>", "<end_of_utterance>", "<\uff5cend\u2581of\u2581sentence\uff5c>",
    "<|fim_pad|>", "<fim_pad>", "<PAD>", "<|repo_name|>", "<reponame>", "<|file_sep|>",
)  # fmt: skip
_WHITE_SPACE = re.compile(r"\s*", re.ASCII)


class Tokenizer:
    """Special tokens are matched whole, and the text between them is merged. Control tokens are special ones that
    give a prompt its structure, and stand for no text."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._name, self._metadata = checkpoint.name, checkpoint.metadata
        kind = self._get("tokenizer.ggml.model", str, "none")
        if kind not in ("llama", "gpt2"):
            raise ModelError(f"'{self._name}' has the tokenizer {kind!r:.40}; clinfer has llama and gpt2")
        self._tokens: list[str] = self._get("tokenizer.ggml.tokens", list)
        self._types = self._per_token("tokenizer.ggml.token_type", TokenType.NORMAL)
        ids = dict(zip(self._tokens, range(len(self._tokens)), strict=True))

        is_sentencepiece = kind == "llama"
        self.bos = self._id("bos", 1 if is_sentencepiece else None)
        self.eos = self._id("eos", 2 if is_sentencepiece else None)
        ends = {ids[text] for text in _END_TEXTS if text in ids}
        self.ends = ends | {each for each in (self.eos, *map(self._id, _END_ROLES)) if each is not None}
        added = self._of_type(TokenType.USER_DEFINED)
        mislabelled = {each for each in added if re.fullmatch(r"<\|.*\|>", self._tokens[each])}
        self._controls = self._of_type(TokenType.CONTROL) | self._of_type(TokenType.UNKNOWN) | ends | mislabelled
        self._specials = {self._tokens[each]: each for each in sorted(added | self._controls) if self._tokens[each]}
        self._lengths: dict[str, set[int]] = defaultdict(set)  # of special tokens, by their first character
        for text in self._specials:
            self._lengths[text[0]].add(len(text))
        self._space_eaters = set(self._get(vocabulary.SPACE_EATERS, list, self._usual_space_eaters()))

        self._merger: SentencePiece | ByteLevel
        if is_sentencepiece:
            ordinary = ids.copy()
            for each in self._controls:
                ordinary.pop(self._tokens[each], None)
            self._merger, adds_bos = SentencePiece(ordinary, self._per_token("tokenizer.ggml.scores", 0).tolist()), True
        else:
            family = self._family()
            self._merger, adds_bos = ByteLevel(ids, self._get("tokenizer.ggml.merges", list), family), family.adds_bos
        self._adds_bos = self._get("tokenizer.ggml.add_bos_token", int, adds_bos)
        self.prefixes_space = is_sentencepiece and self._get("tokenizer.ggml.add_space_prefix", int, True)
        self._prefixes_only_first = self._get(vocabulary.PREFIXES_ONLY_FIRST, int, False)

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def control_texts(self) -> list[str]:
        return [text for text, token in self._specials.items() if token in self._controls]

    def encode(self, text: str, plain: Container[int] = ()) -> list[int]:
        """With the start token, if the model wants one. No control token starts at the places in `plain`."""
        if surrogate := re.search("[\ud800-\udfff]", text):
            raise InputError(f"the text is not valid Unicode: it has {surrogate[0]!r} at position {surrogate.start()}")
        parts = list(self._split(text, plain))
        texts = [self._normalized(part, place) for place, part in enumerate(parts) if isinstance(part, str)]
        merged, ids = iter(self._merger.encode(texts)), []
        for part in parts:
            ids += self._without_controls(next(merged)) if isinstance(part, str) else [part]
        return [self.bos, *ids] if self._adds_bos and self.bos is not None and ids[:1] != [self.bos] else ids

    def decode(self, ids: Iterable[int]) -> str:
        """The inverse of `encode`."""
        ids, pieces, is_prefixed = list(ids), [], self.prefixes_space
        for token in ids[bool(self._adds_bos) and ids[:1] == [self.bos] :]:
            if token < len(self) and self._tokens[token] in self._specials:
                pieces.append(self._tokens[token].encode())
                is_prefixed = self.prefixes_space and not self._prefixes_only_first
            else:
                pieces.append(self.piece(token).removeprefix(b" " if is_prefixed else b""))
                is_prefixed = False
        return b"".join(pieces).decode(errors="replace")

    def piece(self, token: int) -> bytes:
        """What a token adds to a reply. It may be part of a character."""
        if token >= len(self) or token in self._controls or self._types[token] == TokenType.UNUSED:
            return b""
        text = self._tokens[token]
        return text.encode() if text in self._specials else self._merger.decode(text)

    def text_of(self, token: int | None) -> str:
        return "" if token is None else self._tokens[token]

    def _split(self, text: str, plain: Container[int]) -> Iterator[str | int]:
        """Into special tokens, the longest where several start together, and the texts between them."""
        done = 0
        for at in (at for at, character in enumerate(text) if character in self._lengths):
            if at < done:
                continue
            for length in sorted(self._lengths[text[at]], reverse=True):
                token = self._specials.get(found := text[at : at + length])
                if token is not None and not (token in self._controls and at in plain):
                    if done < at:
                        yield text[done:at]
                    yield token
                    done = at + len(found)
                    if found in self._space_eaters and (spaces := _WHITE_SPACE.match(text, done)):
                        done = spaces.end()
                    break
        if done < len(text):
            yield text[done:]

    def _normalized(self, text: str, place: int) -> str:
        if self._metadata.get(vocabulary.NFC):
            text = unicodedata.normalize("NFC", text)
        is_exempt = self._prefixes_only_first and (place > 0 or text.startswith(" "))
        return f" {text}" if self.prefixes_space and not is_exempt else text

    def _without_controls(self, ids: list[int]) -> list[int]:
        """Byte-level merges can arrive at a control token, which is then spelled out."""
        if self._controls.isdisjoint(ids):
            return ids
        spelled = (self._merger.encode(self._tokens[each]) if each in self._controls else [[each]] for each in ids)
        return [token for characters in spelled for character in characters for token in character]

    def _family(self) -> Family:
        if vocabulary.SPLITS in self._metadata:
            return Family(tuple(self._get(vocabulary.SPLITS, list)), bool(self._get(vocabulary.WHOLE_WORDS, int, 0)))
        name = self._get("tokenizer.ggml.pre", str, "default")
        if name == "default":
            raise ModelError(f"'{self._name}' is too old to say how its text is split into words: convert it again")
        if name not in FAMILIES:
            raise ModelError(f"'{self._name}' has the pre-tokenizer {name!r:.40}; clinfer has {', '.join(FAMILIES)}")
        return FAMILIES[name]

    def _usual_space_eaters(self) -> list[str]:
        """Phi-3's do, and its files show that only by their name."""
        is_phi3 = re.search("phi-?3", self._get("general.name", str, ""), re.IGNORECASE)
        return [text for text in self._specials if text not in ("<unk>", "<s>", "<|endoftext|>")] if is_phi3 else []

    def _get(self, key: str, kind: type, default: Any = None) -> Any:
        found = self._metadata.get(key, default)
        if not isinstance(found, kind):
            raise ModelError(f"'{self._name}' is damaged: its {key} is missing or of the wrong type")
        return found

    def _per_token(self, key: str, default: int) -> Any:
        found = self._get(key, np.ndarray, np.full(len(self), default))
        if len(found) != len(self):
            raise ModelError(f"'{self._name}' is damaged: it has {len(self)} tokens, but {len(found)} in {key}")
        return found

    def _id(self, role: str, default: int | None = None) -> int | None:
        found = self._get(f"tokenizer.ggml.{role}_token_id", int, -1 if default is None else default)
        return found if 0 <= found < len(self) else None

    def _of_type(self, kind: TokenType) -> set[int]:
        return set(np.flatnonzero(self._types == kind).tolist())
