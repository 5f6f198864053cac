"""How each family of byte-level tokenizers cuts text into words. A GGUF file holds only the family's name."""

from typing import NamedTuple

from clinfer.frontends.checkpoints.vocabulary import GPT2_SPLIT


class PreTokenizer(NamedTuple):
    splits: tuple[str, ...]  # each cuts the pieces that the one before left
    whole_words: bool = False  # a word that is a token is taken, whatever the merges would make of it
    adds_bos: bool = False  # unless the file says


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _by_letters(digits: str) -> tuple[str]:
    return (rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",)


def _by_case(digits: str, ending: str = "") -> tuple[str]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return (rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
PRE_TOKENIZERS = {
    name: rule
    for names, rule in {
        "default": PreTokenizer(
            (r"[\p{P}\$\+<=>\^~\|]+", GPT2_SPLIT.removesuffix(r"|\s+"), r"\p{N}+", "[0-9][0-9][0-9]")
        ),
        "gpt-2 phi-2 olmo mpt": PreTokenizer((GPT2_SPLIT,)),
        "smollm starcoder refact command-r": PreTokenizer((_DIGIT, GPT2_SPLIT)),
        "llama-bpe llama3 llama-v3 falcon3": PreTokenizer(_by_letters(_DIGITS), whole_words=True, adds_bos=True),
        "dbrx smaug-bpe": PreTokenizer(_by_letters(_DIGITS)),  # Phi-4 too
        "qwen2 deepseek-r1-qwen": PreTokenizer(_by_letters(_DIGIT)),  # Qwen 3 too
        "tekken pixtral": PreTokenizer(_by_case(_DIGIT), whole_words=True, adds_bos=True),
        "gpt-4o": PreTokenizer(_by_case(_DIGITS, f"{_CONTRACTION}?")),  # Phi-4-mini too
    }.items()
    for name in names.split()
}
