"""The audio containers that are read, told by their first bytes."""

import re
from typing import NamedTuple

from skerry.media.formats import identify

_ID3_HEADER = re.compile(rb"ID3[\x02-\x04].(.)([\x00-\x7f]{4})", re.DOTALL)
_ID3_HAS_FOOTER = 0x10
_MAX_ID3_TAGS = 16
_PADDING = re.compile(rb"\0{0,65536}")


class AudioFormat(NamedTuple):
    name: str
    signature: bytes  # a regular expression
    demuxer: str  # FFmpeg's


AUDIO_FORMATS = (
    AudioFormat("WAV", rb"(?:RIFF|RIFX|RF64|BW64)....WAVE", "wav"),
    AudioFormat("MP3", rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xeb]", "mp3"),  # layer II too
    AudioFormat("FLAC", rb"fLaC", "flac"),
    AudioFormat("Ogg", rb"OggS\0", "ogg"),
    AudioFormat("M4A", rb"....ftyp", "mov"),
    AudioFormat("WebM", rb"\x1a\x45\xdf\xa3", "matroska"),
)


def is_audio(data: bytes) -> bool:
    """The first 64 bytes are enough."""
    return bool(_ID3_HEADER.match(data) or identify_audio(data))


def identify_audio(data: bytes) -> AudioFormat | None:
    if identify(data):  # HEIC and AVIF start as M4A does
        return None
    start = audio_start(data)
    head = data[start : start + 16]
    return next((each for each in AUDIO_FORMATS if re.match(each.signature, head, re.DOTALL)), None)


def audio_start(data: bytes) -> int:
    """Past the ID3 tags that taggers put before any kind of file, with their cover art."""
    start = 0
    for _ in range(_MAX_ID3_TAGS):
        tag = _ID3_HEADER.match(data, start)
        if not tag:
            break
        size = sum(digit << 7 * place for place, digit in enumerate(reversed(tag[2])))
        start = tag.end() + size + (10 if tag[1][0] & _ID3_HAS_FOOTER else 0)
    # Some pad beyond the size that they declare. An M4A's own first bytes are zeros.
    padding = _PADDING.match(data, start)
    return padding.end() if padding and data.startswith(b"\xff", padding.end()) else start
