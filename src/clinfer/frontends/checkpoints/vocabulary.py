"""A model's tokens, and how text becomes them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, TypeAlias

from clinfer.ir.dtypes import Array

GPT2_SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
SPACE_MARK = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's

# Which of the texts between special tokens get a space before them. The last two add none where there is one.
SpacePrefix: TypeAlias = Literal["none", "all", "missing", "first"]
SCHEMES: dict[str, SpacePrefix] = {"never": "none", "always": "missing", "first": "first"}  # Metaspace's names


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3  # gives a prompt its structure, and stands for no text
    USER_DEFINED = 4  # matched whole, like a control token, but ordinary text all the same
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class BytePairs:
    """Byte-level BPE."""

    merges: Sequence[str]
    splits: Sequence[str]  # patterns that cut text into words, each within the pieces that the one before left
    whole_words: bool = False  # a word that is a token is taken, whatever the merges would make of it


@dataclass(frozen=True)
class Scores:
    """SentencePiece's BPE."""

    scores: Array
    space_prefix: SpacePrefix
    splits_words: bool = False


@dataclass(frozen=True)
class Pipeline:
    """Any other kind, such as BERT's WordPiece, as the steps of a tokenizer.json."""

    normalizer: Any
    pre_tokenizer: Any
    model: Any


@dataclass(frozen=True)
class Vocabulary:
    name: str  # the model's, for messages
    tokens: Sequence[str]
    types: Array
    merging: BytePairs | Scores | Pipeline
    ends: Collection[int]  # of a reply
    roles: Mapping[str, str]  # tokens by the names that templates know them by, such as bos_token
    before: tuple[int, ...] = ()  # every text, as is the next
    after: tuple[int, ...] = ()
    unknown: int | None = None  # for text that it cannot spell, if there is such
    template: str | None = None
    tool_template: str | None = None  # if a conversation with tools has one of its own
    response_template: Any = None  # transformers' description of a reply
    template_is_whole: bool = False  # nothing is added to what it writes
    normalizes: bool = False  # to NFC
    strip_left: Collection[str] = ()  # tokens that take the white space before them
    strip_right: Collection[str] = ()
