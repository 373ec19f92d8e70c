"""Mistral 7B Instruct v0.2 as its int4 DirectML folder has it, with random weights."""

import itertools
import json
import string
from dataclasses import replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from benchmarks.full_size.olive_graph import BLOCK, Array, Sizes, write_graph

_SPACE = "\u2581"
_CONTROL_TOKENS = ["<unk>", "<s>", "</s>"]
_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{% if turn.role != loop.cycle('user', 'assistant') %}"
    "{{ raise_exception('The roles must be user and assistant, in turn') }}"
    "{% elif turn.role == 'user' %}[INST] {{ turn.content }} [/INST]"
    "{% else %}{{ turn.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


def write(folder: Path, layers: int | None = None) -> list[str]:
    sizes = replace(Sizes(), layers=layers) if layers else Sizes()
    folder.mkdir(parents=True, exist_ok=True)
    write_graph(folder, sizes, RandomWeights())
    write_tokenizer(folder, sizes.vocab)
    return [str(folder)]


class RandomWeights:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def floats(self, name: str, *shape: int) -> Array:
        if len(shape) == 1:
            return np.ones(shape, np.float16)
        return np.resize(self._random.standard_normal(1_000_003).astype(np.float16), shape)

    def input_scales(self, name: str, inputs: int) -> Array:
        return self._random.uniform(0.5, 1.5, inputs)

    def quantised(self, name: str, outputs: int, inputs: int) -> tuple[Array, Array, Array]:
        blocks = inputs // BLOCK
        pool = self._random.integers(0, 256, min(outputs * inputs // 2, 1_000_003), np.uint8)
        spread = 4.6 * inputs**0.5  # of a row's sum of evenly drawn nibbles
        return (
            np.resize(pool, (outputs, blocks, BLOCK // 2)),
            self._random.uniform(0.5, 1.5, outputs * blocks) / spread,
            self._random.choice(np.array([0x78, 0x87], np.uint8), outputs * -(-blocks // 2)),
        )


def write_tokenizer(folder: Path, size: int) -> None:
    """Made-up words, in the form that transformers gave SentencePiece tokenizers in 2024."""
    letters = string.ascii_lowercase
    endings = ("".join(each) for n in (1, 2, 3) for each in itertools.product(letters, repeat=n))
    words = (start + ending for ending in endings for start in (_SPACE, "") if start or ending[1:])
    tokens = [*_CONTROL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256)), _SPACE, *letters]
    merged = list(itertools.islice(words, size - len(tokens)))
    ids = {token: number for number, token in enumerate(tokens + merged)}
    merges = [(word[:-1], word[-1]) for word in merged]

    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(_CONTROL_TOKENS)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(_SPACE), normalizers.Replace(" ", _SPACE)]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace(_SPACE, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "LlamaTokenizer",
        "legacy": True,
        "add_bos_token": True,
        "bos_token": "<s>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "chat_template": _TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
