"""Seeded texts that are hard on a tokenizer."""

import random
import string
import unicodedata

_SAMPLE = (
    "the The THE rain in Spain hello Hello world camelCase HTTPServer snake_case I'm I'M don't "
    "we'll WE'VE they're 's 'T '\u017f café cafe\u0301 École ÉCOLE naïve Straße İstanbul ǅ привет "
    "Привет Ελλάδα ქართული հայերեն 你好 世界 こんにちは カタカナ 한국어 مرحبا שלום नमस्ते ภาษาไทย "
    "🦊 😶\u200d🌫️ 1 12 123 1234 1234567 3.14 ½ ² ٣٤٥٦ \uff11\uff12\uff13 Ⅷ ▁ ▁▁x ... -- ---- "
    "==== /* */ // :) \uff01 \uff0c 。 、 “ ” … € ± © \xb4 aaaaaaa ababab"
)
_WORDS = _SAMPLE.split()
_BLANKS = [
    *[" "] * 6,
    *[""] * 4,
    "  ",
    "   ",
    "\r\n",
    *"\n\n\t\r\v\f\x1c\x85\xa0\u2003\u2028\u3000",
]


def hard_texts(count, extra_words=(), seed=0):
    generator = random.Random(seed)
    makers = [
        lambda: generator.choice(_WORDS),
        lambda: generator.choice(_WORDS),
        lambda: generator.choice([*extra_words] or _WORDS),
        lambda: "".join(generator.choices(string.punctuation, k=generator.randint(1, 3))),
        lambda: generator.choice(" \n=-.*0") * generator.randint(1, 40),
        lambda: _character(generator),
    ]
    return [
        "".join(
            generator.choice(_BLANKS) if place % 2 else generator.choice(makers)()
            for place in range(generator.randint(0, 1), generator.randint(2, 24))
        )
        for _ in range(count)
    ]


def _character(generator):
    """One old enough for every library's Unicode tables."""
    while True:
        character = chr(generator.randrange(generator.choice([0x80, 0x800, 0x10000, 0x20000])))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs"):
            return character
