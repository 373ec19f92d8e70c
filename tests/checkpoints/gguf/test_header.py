"""Our parser against the `gguf` package's writer, and against damage."""

import os
import struct
import tracemalloc
from typing import Any

import gguf
import numpy as np
import pytest
from gguf import GGUFValueType as Type
from hypothesis import given, settings
from hypothesis import strategies as st

from skerry.checkpoints.checkpoint import Checkpoint
from skerry.checkpoints.gguf.header import is_gguf, read_gguf
from skerry.checkpoints.tensor import TYPES
from skerry.errors import ModelError
from support import gguf_files, tiny
from support.gguf_files import write

VALUES = {
    Type[f"{sign}INT{bits}"]: st.integers(low, low + 2**bits - 1)
    for bits in (8, 16, 32, 64)
    for sign, low in (("U", 0), ("", -(2 ** (bits - 1))))
} | {
    Type.FLOAT32: st.floats(width=32, allow_nan=False),
    Type.FLOAT64: st.floats(allow_nan=False),
    Type.BOOL: st.booleans(),
    Type.STRING: st.text(max_size=20),
}
strings = st.lists(VALUES[Type.STRING], min_size=1, max_size=3)
values = st.one_of(
    *(st.tuples(value, st.just(kind)) for kind, value in VALUES.items()),
    *(
        st.tuples(st.lists(value, min_size=1, max_size=5), st.just(Type.ARRAY), st.just(kind))
        for kind, value in VALUES.items()
    ),
    st.tuples(st.lists(strings, min_size=1, max_size=3), st.just(Type.ARRAY)),
)
names = st.text("abé._0", min_size=1, max_size=8)
layouts = st.tuples(
    st.sampled_from(sorted(TYPES)), st.lists(st.integers(1, 3), min_size=1, max_size=4)
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("blobs") / "sha256-0f"


@pytest.fixture(scope="module")
def model(path):
    """The bytes of a whole model, and how many of them are header."""
    sizes = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1}
    gguf_files.write_decoder(path, tiny.text_model("llama", **sizes), template="{{ 1 }}")
    return path.read_bytes(), gguf.GGUFReader(path).data_offset


def refusal(path, data=None):
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(ModelError) as caught:
        read_gguf(path)
    assert "\n" not in str(caught.value)
    assert str(path.parent) in str(caught.value)
    return str(caught.value)


@settings(max_examples=60)
@given(
    st.dictionaries(names, values, max_size=6),
    st.dictionaries(names, layouts, max_size=4),
    st.sampled_from([1, 8, 32, 4096]),
    st.sampled_from([2, 3]),
)
def test_whatever_is_written_is_read(path, keys, layouts, alignment, version):
    random, tensors, shapes = np.random.default_rng(0), {}, {}
    for name, (kind, (*rows, blocks)) in layouts.items():
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind.upper()]]
        tensors[name] = random.integers(256, size=(*rows, blocks * block_bytes), dtype="u1"), kind
        shapes[name] = (*rows, blocks * block_values)
    write(path, "any", keys | {"general.alignment": alignment}, tensors)
    data = path.read_bytes()
    path.write_bytes(data[:4] + struct.pack("<I", version) + data[8:])

    file = read_gguf(path)
    assert is_gguf(path)
    assert {key: file.get(key, Any) for key in keys} == {key: keys[key][0] for key in keys}
    assert {name: tensor.shape for name, tensor in file.tensors.items()} == shapes
    for name, (stored, kind) in tensors.items():
        tensor = file.tensors[name]
        assert tensor.dtype == kind
        assert data[tensor.offset : tensor.offset + tensor.nbytes] == stored.tobytes()


@settings(max_examples=100)
@given(st.data())
def test_any_cut_is_noticed(path, model, data):
    whole, header_bytes = model
    size = data.draw(st.integers(4, header_bytes) | st.integers(4, len(whole) - 32))
    assert "is cut short" in refusal(path, whole[:size])


@settings(max_examples=300)
@given(st.data())
def test_damage_gives_one_line_or_a_model(path, model, data):
    whole, header_bytes = model
    damaged = bytearray(whole)
    # Most of the header is vocabulary; the rest lies at its two ends.
    places = st.integers(0, 600) | st.integers(header_bytes - 900, header_bytes)
    patches = st.binary(min_size=1, max_size=4) | st.sampled_from([b"\xff" * 8, b"\0" * 8, b"\n"])
    for _ in range(data.draw(st.integers(1, 3))):
        place, patch = data.draw(places | st.integers(0, header_bytes)), data.draw(patches)
        damaged[place : place + len(patch)] = patch
    path.write_bytes(damaged)
    try:
        checkpoint = Checkpoint.open(path)
        checkpoint.weights()
        assert checkpoint.vocabulary().tokenizer.encode("the thing").ids
    except ModelError as error:
        assert "\n" not in str(error)


def header(tensors=0, keys=1, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def named(name, layout, *numbers):
    return struct.pack(f"<Q{len(name)}s{layout}", len(name), name, *numbers)


def with_tensors(*entries):
    return header(len(entries), 0) + b"".join(entries) + bytes(200)


BAD_FILES = {
    "is empty": b"",
    "is not a GGUF file": b"PK\3\4" + bytes(40),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "is a web page": b"\n<!DOCTYPE html><html>",
    "GGML format": b"tjgg\3\0\0\0",
    "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
    "version 1,": header(version=1),
    "version 4,": header(version=4),
    "claims over": header(tensors=2**60),
    "would pass 100,000,000 bytes": header() + named(b"k", "IIQ", 9, 8, 2**40),
    "ends within its header": header() + named(b"k", "IIQ", 9, 6, 10**6),
    "over 4,000,000 items": header() + named(b"k", "IIQ", 9, 0, 2**22) + bytes(2**22),
    "unknown type 13": header() + named(b"k", "I", 13),
    "nests arrays": header() + named(b"k", "I", 9) + struct.pack("<IQ", 9, 1) * 5000,
    "key k twice": header(keys=2) + named(b"k", "IB", 0, 0) * 2,
    "not text": header() + named(b"a\nb", "IB", 0, 0),
    "alignment, 0,": header() + named(b"general.alignment", "II", 4, 0),
    "5 dimensions": with_tensors(named(b"t", "I", 5)),
    "t is empty": with_tensors(named(b"t", "IQIQ", 1, 0, 0, 0)),
    "as type 31,": with_tensors(named(b"t", "IQIQ", 1, 32, 31, 0)),
    "not whole blocks": with_tensors(named(b"t", "IQIQ", 1, 33, 8, 0)),
    "tensor t twice": with_tensors(*(named(b"t", "IQIQ", 1, 1, 0, at) for at in (0, 32))),
    "u is out of its place": with_tensors(
        named(b"t", "IQIQ", 1, 9, 0, 0), named(b"u", "IQIQ", 1, 1, 0, 32)
    ),
    "is cut short (": with_tensors(named(b"t", "IQQIQ", 2, 2**63, 2**63, 0, 0)),
}


@pytest.mark.parametrize(("cause", "data"), BAD_FILES.items(), ids=BAD_FILES)
def test_the_cause_is_named(path, cause, data):
    assert cause in refusal(path, data)


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "can't be read" in refusal(tmp_path / "absent")
    assert "not a GGUF file" in refusal(tmp_path / "pipe")
    assert not any(map(is_gguf, [tmp_path, tmp_path / "absent", tmp_path / "pipe"]))


def test_keys_are_typed(path):
    file = read_gguf(write(path, "any", {"count": 3, "name": "x"}))
    assert (file.get("count", float), file.get("absent", int, None)) == (3.0, None)
    assert ("count" in file, "absent" in file) == (True, False)
    with pytest.raises(ModelError, match="lacks the key absent"):
        file.get("absent", int)
    with pytest.raises(ModelError, match="unusable name: Expected `int`"):
        file.get("name", int, 0)
    with pytest.raises(ModelError, match="unusable name: it is not a list of strings"):
        list(file.strings("name"))


def test_a_vocabulary_is_not_kept(path):
    write(path, "any", {"tokens": [f"token {number}" for number in range(30_000)]})
    tracemalloc.start()
    try:
        file = read_gguf(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50_000
    assert list(file.strings("tokens"))[-1] == b"token 29999"


@pytest.fixture
def parts(tmp_path):
    tensors = {f"t{number}": np.full(4, number) for number in range(5)}
    write(
        tmp_path / "m.gguf", "any", {"k": 7}, tensors, split_max_tensors=2, small_first_shard=True
    )
    return sorted(tmp_path.iterdir())


def test_any_part_opens_them_all(parts):
    assert len(parts) == 4
    for part in parts:
        file = read_gguf(part)
        assert (file.path, file.get("k", int)) == (parts[0], 7)
        assert [tensor.floats()[0] for tensor in file.tensors.values()] == [0, 1, 2, 3, 4]


def test_parts_that_are_missing_or_mixed_up(parts, tmp_path):
    (tmp_path / "other").mkdir()
    others = {f"t{number}": np.ones(4) for number in range(4)}
    write(tmp_path / "other/m.gguf", "any", {}, others, split_max_tensors=1)
    (tmp_path / "other" / parts[2].name).replace(parts[2])
    assert "don't belong together" in refusal(parts[0])
    parts[2].write_bytes(parts[1].read_bytes())
    assert f"{parts[2]} is not part 3 of 4" in refusal(parts[0])
    parts[2].unlink()
    assert f"{parts[2]} is missing" in refusal(parts[3])
    assert "must end like -00001-of-00004.gguf" in refusal(parts[0].rename(tmp_path / "m.gguf"))
