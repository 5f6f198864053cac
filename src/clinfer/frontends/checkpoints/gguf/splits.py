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
_IDEOGRAPHS = "[\u0800-\u9fa5\uac00-\ud7ff]+"  # and all the scripts before them, as DeepSeek has it
# The letters that have a case, but for some that DeepSeek's list of them lacks.
_CASED = (
    r"[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c88}\x{2d00}-\x{2d2d}"
    r"\x{a790}-\x{ab68}\x{10570}-\x{105bc}\x{16e40}-\x{1df1e}]]"
)
_MARKS = "[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]"
_DEEPSEEK_WORDS = r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES


def _by_letters(digits: str, letters: str = r"\p{L}") -> tuple[str]:
    return (rf"{_CONTRACTION}|{_LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}",)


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
        "gpt-2 phi-2 olmo mpt roberta-bpe exaone4": PreTokenizer((GPT2_SPLIT,)),
        "smollm starcoder refact command-r": PreTokenizer((_DIGIT, GPT2_SPLIT)),
        "llama-bpe llama3 llama-v3 falcon3 lfm2": PreTokenizer(_by_letters(_DIGITS), whole_words=True, adds_bos=True),
        "dbrx smaug-bpe chatglm-bpe": PreTokenizer(_by_letters(_DIGITS)),  # Phi-4 too
        "qwen2 deepseek-r1-qwen": PreTokenizer(_by_letters(_DIGIT)),  # Qwen 3 too
        "glm4 glm5": PreTokenizer(_by_letters(_DIGITS), whole_words=True),
        "qwen35": PreTokenizer(_by_letters(_DIGIT, r"\p{L}\p{M}")),
        "deepseek-coder": PreTokenizer((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _IDEOGRAPHS, _DIGIT)),
        "deepseek-llm": PreTokenizer((r"[\r\n]", rf"\s?{_CASED}+", rf"\s?{_MARKS}+", r"\s+\z", _IDEOGRAPHS, r"\p{N}+")),
        "deepseek-v3": PreTokenizer((_DIGITS, "[\u4e00-\u9fa5\u3040-\u30ff]+", _DEEPSEEK_WORDS)),
        "tekken pixtral": PreTokenizer(_by_case(_DIGIT), whole_words=True, adds_bos=True),
        "gpt-4o": PreTokenizer(_by_case(_DIGITS, f"{_CONTRACTION}?")),  # Phi-4-mini too
    }.items()
    for name in names.split()
}
