"""Bytes written out in the request itself: data URLs and base64.

The text is read a block at a time: no second copy of it is made, and other threads get to run.
"""

import base64
import re
from collections.abc import Iterator
from io import BytesIO
from urllib.parse import unquote, unquote_to_bytes

from skerry.errors import RequestError
from skerry.media.audio_formats import is_audio
from skerry.media.formats import identify

DATA_URL = re.compile(r"\s{0,256}data:", re.IGNORECASE)

_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_WHITESPACE = b" \t\r\n\f\v"
_BLOCK_CHARACTERS = 32 * 1024
# A quoted parameter may hold a comma of its own. Browsers' recorders leave theirs unquoted:
# "data:video/webm;codecs=vp8,opus;base64,".
_HEADER = re.compile(r'[^,]*codecs=[\w ,.-]{1,100};base64,|(?:"[^"]*"|[^,])*+,')


def decode_data_url(url: str) -> bytes:
    header = _HEADER.match(url, 0, _BLOCK_CHARACTERS)
    if not header:
        raise RequestError("its data URL has no comma before the data")
    parameters = (parameter.strip().lower() for parameter in unquote(header[0][:-1]).split(";"))
    if "base64" in parameters or starts_like_media(url, header.end()):
        return decode_base64(url, header.end())
    data = BytesIO(bytes(len(url)))
    data.writelines(_unquoted_blocks(url, header.end()))
    data.truncate()
    return data.getvalue()


def decode_base64(text: str, start: int = 0) -> bytes:
    """Either alphabet, wrapped or not, padded or not, percent-encoded or not."""
    # Made whole at the start, since a buffer that grows leaves its old copies on the heap.
    data, rest = BytesIO(bytes((len(text) - start) * 3 // 4)), b""
    try:
        for block in _unquoted_blocks(text, start):
            padded = rest + block.translate(_TO_STANDARD, _WHITESPACE)
            digits = padded.rstrip(b"=")
            if b"=" in digits:
                raise ValueError("digits follow the padding")
            whole = len(digits) // 4 * 4
            data.write(base64.b64decode(digits[:whole], validate=True))
            rest = padded[whole : len(digits) + 1]
        rest = rest.rstrip(b"=")
        data.write(base64.b64decode(rest + b"=" * (-len(rest) % 4), validate=True))
    except ValueError:
        raise RequestError("its base64 is not valid") from None
    data.truncate()
    return data.getvalue()


def starts_like_media(text: str, start: int = 0) -> bool:
    """Whether this is the base64 of an image or of audio, going by its first bytes."""
    head = _first_bytes(text, start)
    return identify(head) is not None or is_audio(head)


def starts_like_audio(text: str) -> bool:
    """For base64 or a data URL, whatever type that declares."""
    header = _HEADER.match(text, 0, _BLOCK_CHARACTERS) if DATA_URL.match(text) else None
    start = header.end() if header else 0
    if header and not starts_like_media(text, start):
        return is_audio(unquote_to_bytes(text[start : start + 256].encode(errors="replace")))
    return is_audio(_first_bytes(text, start))


def _first_bytes(text: str, start: int) -> bytes:
    digits = "".join(unquote(text[start : start + 512]).split())[:64]
    try:
        return decode_base64(digits)
    except RequestError:
        return b""


def _unquoted_blocks(text: str, start: int) -> Iterator[bytes]:
    while start < len(text):
        end = start + _BLOCK_CHARACTERS
        if (escape := text.rfind("%", end - 2, end)) >= 0:
            end = escape
        yield unquote_to_bytes(text[start:end].encode(errors="replace"))
        start = end
