"""How each byte-level tokenizer cuts text into words. A GGUF file holds only its name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PreTokenizer:
    patterns: tuple[str, ...]  # each cuts the pieces of the one before, around its matches
    whole_words: bool = False  # a word that is a token is taken as it is, whatever the merges say
    adds_bos: bool = False  # unless the file says


_CONTRACTION = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"


def _gpt4(number: str, letter: str = r"\p{L}") -> str:
    return rf"{_CONTRACTION}|{_LEAD}[{letter}]+|{number}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_BLANKS}"


def _by_case(number: str, ending: str = "") -> str:
    """Cuts camelCase. As in llama.cpp, a letter outside ASCII counts as being of both cases."""
    upper, lower = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"
    word = rf"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"
    return rf"{word}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_BLANKS}"


# DeepSeek's ranges run from Samaritan to the common Han characters, and over Hangul.
_DEEPSEEK_SCRIPTS = r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}&&\S]+"
_DEEPSEEK_LETTER = (
    r"[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8A}\x{2D00}-\x{2D2D}"
    r"\x{A790}-\x{AB68}\x{10570}-\x{105BC}\x{10D50}-\x{10D85}\x{16E40}-\x{1DF2A}]]"
)
_DEEPSEEK_SIGN = r"[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3001}\x{3002}]"

_BY_NAMES = {
    "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    "gpt-2 phi-2 mpt olmo trillion granite-docling mellum a.x-4.0": PreTokenizer((_GPT2,)),
    "smollm starcoder refact command-r minerva-7b exaone": PreTokenizer((_DIGIT, _GPT2)),
    "falcon": PreTokenizer((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
    "llama-bpe llama3 llama-v3 falcon3 midm-2.0": PreTokenizer(
        (_gpt4(_THREE_DIGITS),), whole_words=True, adds_bos=True
    ),
    "dbrx smaug-bpe": PreTokenizer((_gpt4(_THREE_DIGITS),)),
    "minicpm5": PreTokenizer((_THREE_DIGITS, _gpt4(r"\p{N}+")), whole_words=True),
    "qwen2 deepseek-r1-qwen megrez stablelm2": PreTokenizer((_gpt4(_DIGIT),)),
    "qwen35": PreTokenizer((_gpt4(_DIGIT, r"\p{L}\p{M}"),)),
    "tekken pixtral": PreTokenizer((_by_case(_DIGIT),), whole_words=True, adds_bos=True),
    "gpt-4o": PreTokenizer((_by_case(_THREE_DIGITS, f"(?:{_CONTRACTION})?"),)),
    "deepseek-coder": PreTokenizer(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_SCRIPTS, _DIGIT)
    ),
    "deepseek-llm": PreTokenizer(
        (
            r"[\r\n]",
            rf"\s?{_DEEPSEEK_LETTER}+",
            rf"\s?{_DEEPSEEK_SIGN}+",
            r"(?<!\s)\s++\z",
            _DEEPSEEK_SCRIPTS,
            r"\p{N}+",
        )
    ),
}
PRE_TOKENIZERS = {name: each for names, each in _BY_NAMES.items() for name in names.split()}
