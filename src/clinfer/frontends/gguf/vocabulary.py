"""How a checkpoint's metadata describes its vocabulary."""

from enum import IntEnum


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4  # matched whole, like a control token, but ordinary text all the same
    UNUSED = 5
    BYTE = 6


# What a tokenizer.json spells out, where a GGUF file has only a name or nothing.
SPLITS = "tokenizer.clinfer.splits"
WHOLE_WORDS = "tokenizer.clinfer.whole_words"
NFC = "tokenizer.clinfer.nfc"
PREFIXES_ONLY_FIRST = "tokenizer.clinfer.prefixes_only_first"
SPACE_EATERS = "tokenizer.clinfer.space_eaters"  # tokens that take the white space after them

GPT2_SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
SPACE_MARK = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
