import asyncio
import base64
import os
import random
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from skerry.errors import RequestError
from skerry.media import files
from skerry.media.sources import MediaPolicy, read_source
from support.pictures import saved
from support.sounds import KINDS, recorded

JPEG = saved(Image.radial_gradient("L").resize((16, 16)), "JPEG")
JPEG += bytes((1 - len(JPEG)) % 3)  # so that its base64 has padding
BASE64 = base64.b64encode(JPEG).decode()
SPELLINGS = {
    "plain": BASE64,
    "wrapped": base64.encodebytes(JPEG).decode(),
    "wrapped for mail": "\r\n " + base64.encodebytes(JPEG).decode().replace("\n", "\r\n"),
    "url-safe": base64.urlsafe_b64encode(JPEG).decode(),
    "unpadded": BASE64.rstrip("="),
    "percent-encoded": quote(BASE64, safe=""),
}
PREFIXES = [
    "",
    "data:image/jpeg;base64,",
    "DATA:IMAGE/PNG;BASE64,",
    "data:;base64,",
    "data:image/jpeg,",
    " data:application/octet-stream; charset=utf-8; name=a%20b.jpg; base64, ",
    'data:image/jpeg;name="a,b.jpg";base64,',
    "data:image%2Fjpeg%3Bbase64,",
]


def read(source, **policy):
    return asyncio.run(read_source(source, MediaPolicy(**policy)))


def refusal(source, **policy):
    with pytest.raises(RequestError) as caught:
        read(source, **policy)
    return str(caught.value)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "media"
    (root / "pets").mkdir(parents=True)
    (root / "pets" / "my cat.jpg").write_bytes(JPEG)
    (tmp_path / "media-private.jpg").write_bytes(JPEG)
    return root


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_base64_in_every_spelling(spelling):
    for prefix in PREFIXES:
        assert read(prefix + SPELLINGS[spelling]) == JPEG, prefix


def test_a_jpegs_base64_is_not_taken_for_a_path(root):
    assert BASE64.startswith("/9j/")
    assert read(BASE64, any_file=True) == read(BASE64, media_root=root) == JPEG


@pytest.mark.parametrize("file_format", ["PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF"])
def test_bare_base64_of_a_tiny_image(file_format):
    data = saved(Image.new("RGB", (1, 1)), file_format)
    assert read(base64.b64encode(data).decode()) == data


def test_a_data_url_without_base64():
    assert read("data:image/jpeg," + quote(JPEG)) == JPEG


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (" ", "empty"),
        ("data:image/png;base64", "no comma"),
        ("data:image/png;base64,abcde", "base64 is not valid"),
        (BASE64[:100] + "!" + BASE64[100:], "base64 is not valid"),
        ("é" * 10_000, "base64 is not valid"),
        ("s3://bucket/cat.jpg", "s3: URLs are not supported"),
        ("blob:https://photos.test/1", "blob: URLs are not supported"),
        ("aGVsbG8=", "not a URL, or an image or audio in base64"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_reference_says_why_in_few_words(source, reason):
    message = refusal(source)
    assert reason in message
    assert len(message) < 150


@given(st.sampled_from(["", "data:", "data:;base64,", "file:", "/9j/"]), st.text(max_size=40))
def test_any_text_gives_bytes_or_a_refusal(prefix, text):
    try:
        assert isinstance(read(prefix + text), bytes)
    except RequestError as error:
        assert "\n" not in str(error)


def test_files_need_the_flag(root):
    cat = root / "pets" / "my cat.jpg"
    for source in (cat, str(cat), cat.as_uri()):
        assert "--media-root" in refusal(source)
        assert read(source, media_root=root) == read(source, any_file=True) == JPEG


@pytest.mark.parametrize(
    "source", ["pets/my cat.jpg", "file://pets/my%20cat.jpg", "pets/../pets/my cat.jpg"]
)
def test_a_relative_path_starts_at_the_root(root, source):
    assert read(source, media_root=root) == JPEG


def test_links_that_stay_inside_are_followed(root, tmp_path):
    (root / "cat.jpg").symlink_to(root / "pets" / "my cat.jpg")
    (tmp_path / "link").symlink_to(root)
    for source in ("cat.jpg", root / "cat.jpg", tmp_path / "link" / "cat.jpg"):
        assert read(source, media_root=tmp_path / "link") == JPEG


def test_everything_outside_the_root_gets_one_answer(root, tmp_path):
    (root / "up").symlink_to(tmp_path)
    answers = {
        refusal(source, media_root=root)
        for name in ("media-private.jpg", "absent.jpg")
        for source in (
            tmp_path / name,
            (tmp_path / name).as_uri(),
            f"../{name}",
            f"file://pets/%2e%2e/%2e%2e/{name}",
            f"up/{name}",
        )
    }
    assert answers == {"the file is outside the server's --media-root"}


def test_what_is_not_a_readable_file(root):
    (root / "loop.jpg").symlink_to("loop.jpg")
    assert "no such file" in refusal("dog.jpg", media_root=root)
    assert "no such file" in refusal(root / "dog.jpg", any_file=True)
    assert "not a regular file" in refusal(Path("pets"), media_root=root)
    assert "can't be opened" in refusal(root, any_file=True)
    assert "can't be opened" in refusal("loop.jpg", media_root=root)
    assert "not valid" in refusal("a\0.jpg", media_root=root)


if hasattr(os, "mkfifo"):  # Windows has no FIFOs to refuse

    def test_a_fifo_under_the_root_is_refused_without_waiting(root):
        os.mkfifo(root / "pipe.jpg")
        assert "not a regular file" in refusal("pipe.jpg", media_root=root)


def test_the_size_limit(root, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10**6)
    (root / "big.jpg").write_bytes(bytes(10**6 + 1))
    assert "limit of 1 MB" in refusal("big.jpg", media_root=root)


@pytest.mark.parametrize("shift", range(4))
def test_base64_of_many_blocks(shift):
    data = random.Random(shift).randbytes(200_000 + shift)
    text = " " * shift + quote(base64.encodebytes(data), safe="")
    assert read("data:;base64," + text) == data
    assert "not valid" in refusal("data:;base64,QQ==" + text)


@pytest.mark.parametrize("kind", KINDS)
def test_bare_base64_of_a_tiny_clip(kind):
    data = recorded(np.zeros((400, 2)), 16_000, kind)[:2000]
    assert read(base64.b64encode(data).decode()) == data


@pytest.mark.parametrize("media_type", ["audio/webm;codecs=opus", "video/webm;codecs=vp8,opus"])
def test_the_data_url_of_a_browsers_recording(media_type):
    assert read(f"data:{media_type};base64,{BASE64}") == JPEG


def test_a_path_that_starts_like_an_mp3s_base64():
    assert refusal(f"//tmp/{'a' * 80}.mp3", any_file=True) == "there is no such file"
