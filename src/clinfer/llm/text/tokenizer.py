"""Text to tokens and back."""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

import numpy as np

from clinfer.errors import ContextError, InputError
from clinfer.frontends.checkpoints.vocabulary import Pipeline, Scores, TokenType, Vocabulary
from clinfer.llm.text.merging import ByteLevel, Other, SentencePiece

_WHITE_SPACE = re.compile(r"\s*", re.ASCII)


class Tokenizer:
    """Special tokens are matched whole, and the text between them is merged. Control tokens are special ones that
    give a prompt its structure, and stand for no text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self._tokens, self._types = vocabulary, vocabulary.tokens, vocabulary.types
        added = self._of_type(TokenType.USER_DEFINED)
        mislabelled = {each for each in added if re.fullmatch(r"<\|.*\|>", self._tokens[each])}
        self.controls = self._of_type(TokenType.CONTROL) | self._of_type(TokenType.UNKNOWN) | mislabelled
        self.specials = {self._tokens[each]: each for each in sorted(added | self.controls) if self._tokens[each]}
        self._lengths: dict[str, set[int]] = defaultdict(set)  # of special tokens, by their first character
        for text in self.specials:
            self._lengths[text[0]].add(len(text))

        ids, rule = dict(zip(self._tokens, range(len(self._tokens)), strict=True)), vocabulary.merging
        self._merger: SentencePiece | ByteLevel | Other
        if isinstance(rule, Scores):
            for each in self.controls:
                ids.pop(self._tokens[each], None)
            self._merger, self._space_prefix = SentencePiece(ids, rule), rule.space_prefix
        else:
            self._merger = Other(rule) if isinstance(rule, Pipeline) else ByteLevel(ids, rule)
            self._space_prefix = "none"
        self.prefixes_space = self._space_prefix != "none"

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def control_texts(self) -> list[str]:
        return [text for text, token in self.specials.items() if token in self.controls]

    def encode(self, text: str) -> list[int]:
        """With the tokens that the model wants around a text."""
        return self.with_start(self.encode_bare(text)) + list(self.vocabulary.after)

    def with_start(self, ids: list[int]) -> list[int]:
        start = list(self.vocabulary.before)
        return ids if ids[: len(start)] == start else start + ids

    def encode_bare(self, text: str, plain: Container[int] = ()) -> list[int]:
        """No control token holds any of the places in `plain`."""
        if surrogate := re.search("[\ud800-\udfff]", text):
            before = text[: surrogate.start()][-20:]
            raise InputError(f"the text is not valid Unicode: it has {surrogate[0]!r} after {before!r}")
        parts = list(self._split(text, plain))
        texts = [self._normalized(part, place) for place, part in enumerate(parts) if isinstance(part, str)]
        merged, ids = iter(self._merger.encode(texts)), []
        for part in parts:
            ids += self._without_controls(next(merged)) if isinstance(part, str) else [part]
        return ids

    def merge(self, text: str) -> list[int]:
        """As ordinary text within a longer one."""
        return self._merger.encode([text])[0]

    def require_within(self, text: str, context: int) -> None:
        """Refuses a text that is far beyond the context, after reading only about as much as would fit."""
        length = 8 * context + 1024
        while length < len(text):
            if (count := len(self.encode_bare(text[:length]))) > context + 64:
                raise ContextError(f"the prompt has more than {count} tokens, which is beyond the context of {context}")
            length *= 2

    def decode(self, ids: Iterable[int]) -> str:
        """The inverse of `encode`."""
        ids, pieces, is_prefixed = list(ids), [], self.prefixes_space
        start = list(self.vocabulary.before)
        for token in ids[len(start) :] if ids[: len(start)] == start else ids:
            if token < len(self) and self._tokens[token] in self.specials:
                pieces.append(self._tokens[token].encode())
                is_prefixed = self._space_prefix in ("all", "missing")
            else:
                pieces.append(self.piece(token).removeprefix(b" " if is_prefixed else b""))
                is_prefixed = False
        return b"".join(pieces).decode(errors="replace")

    def piece(self, token: int) -> bytes:
        """What a token adds to a reply. It may be part of a character."""
        if token >= len(self) or token in self.controls or self._types[token] == TokenType.UNUSED:
            return b""
        text = self._tokens[token]
        return text.encode() if text in self.specials else self._merger.decode(text)

    def text_of(self, token: int) -> str:
        return self._tokens[token] if token < len(self) else ""

    def _split(self, text: str, plain: Container[int]) -> Iterator[str | int]:
        """Into special tokens, the longest where several start together, and the texts between them."""
        done = 0
        for at in (at for at, character in enumerate(text) if character in self._lengths):
            if at < done:
                continue
            for length in sorted(self._lengths[text[at]], reverse=True):
                token = self.specials.get(found := text[at : at + length])
                if token is not None and not (
                    token in self.controls and any(x in plain for x in range(at, at + length))
                ):
                    strips = found in self.vocabulary.strip_left
                    if before := text[done:at].rstrip(string.whitespace if strips else ""):
                        yield before
                    yield token
                    done = at + len(found)
                    if found in self.vocabulary.strip_right and (spaces := _WHITE_SPACE.match(text, done)):
                        done = spaces.end()
                    break
        if done < len(text):
            yield text[done:]

    def _normalized(self, text: str, place: int) -> str:
        if self.vocabulary.normalizes:
            text = unicodedata.normalize("NFC", text)
        is_missing = not text.startswith(" ")
        needs_space = {"none": False, "all": True, "missing": is_missing, "first": is_missing and place == 0}
        return f" {text}" if needs_space[self._space_prefix] else text

    def _without_controls(self, ids: list[int]) -> list[int]:
        """Byte-level merges can arrive at a control token, which is then spelled out."""
        if self.controls.isdisjoint(ids):
            return ids
        if self.vocabulary.unknown is not None:  # which is all that ordinary text may then be
            return [self.vocabulary.unknown if each in self.controls else each for each in ids]
        spelled = (self._merger.encode(self._tokens[each]) if each in self.controls else [[each]] for each in ids)
        return [token for characters in spelled for character in characters for token in character]

    def _of_type(self, kind: TokenType) -> set[int]:
        return set(np.flatnonzero(self._types == kind).tolist())
