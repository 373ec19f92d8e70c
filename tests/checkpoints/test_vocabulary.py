import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from skerry.checkpoints.vocabulary import read_vocabulary
from skerry.errors import ModelError


def make_tokenizer():
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<s>", "</s>"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def read(folder, tokenizer=None, **settings):
    (tokenizer or make_tokenizer()).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return read_vocabulary(folder)


def test_every_byte_has_its_token(tmp_path):
    vocabulary = read(tmp_path)
    assert sorted(vocabulary.token_bytes[:256]) == [bytes([byte]) for byte in range(256)]
    text = "".join(map(chr, range(0x900))) + "🦊"
    ids = vocabulary.tokenizer.encode(text).ids
    assert b"".join(map(vocabulary.bytes_of, ids)) == text.encode()
    assert vocabulary.bytes_of(999) == b""


def test_special_tokens_come_from_every_file(tmp_path):
    (tmp_path / "special_tokens_map.json").write_text('{"bos_token": {"content": "<s>"}}')
    added = {"258": {"content": "<turn>", "special": True}, "259": {"content": "<think>"}}
    vocabulary = read(tmp_path, eos_token="</s>", added_tokens_decoder=added)
    assert vocabulary.named_tokens == {"bos_token": "<s>", "eos_token": "</s>"}
    assert sorted(vocabulary.control_tokens) == [256, 257, 258]
    assert vocabulary.eos == 257
    assert vocabulary.tokenizer.encode("<think>").ids == [259]


def test_bos_is_wanted_only_if_the_tokenizer_adds_it(tmp_path):
    assert read(tmp_path, bos_token="<s>").bos is None
    tokenizer = make_tokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 256)]
    )
    assert read(tmp_path, tokenizer, bos_token="<s>").bos == 256


def test_saved_truncation_and_padding_are_ignored(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    assert len(read(tmp_path, tokenizer).tokenizer.encode("abcde").ids) == 5


def test_the_newest_kind_of_template_file_wins(tmp_path):
    assert read(tmp_path).chat_template is None
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "named"}]
    assert read(tmp_path, chat_template=named).chat_template == "named"
    assert read(tmp_path, chat_template="config").chat_template == "config"
    (tmp_path / "chat_template.json").write_text('{"chat_template": "json"}')
    assert read_vocabulary(tmp_path).chat_template == "json"
    (tmp_path / "chat_template.jinja").write_text("jinjä", encoding="utf-8")
    assert read_vocabulary(tmp_path).chat_template == "jinjä"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokenizer.json", None),
        ("tokenizer.json", b'{"model": {'),
        ("tokenizer.json", b"{}"),
        ("tokenizer_config.json", b'{"eos_token": 2}'),
        ("chat_template.json", b"["),
        ("chat_template.jinja", b"\xff"),
    ],
)
def test_a_missing_or_damaged_file_is_named_in_one_line(tmp_path, name, content):
    read(tmp_path)
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=rf"\A.*{name} (is damaged|can't be read): .*\Z"):
        read_vocabulary(tmp_path)


def test_another_kind_of_tokenizer_is_refused(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.decoder = decoders.WordPiece()
    with pytest.raises(ModelError, match="neither a byte-level nor a SentencePiece"):
        read(tmp_path, tokenizer)
