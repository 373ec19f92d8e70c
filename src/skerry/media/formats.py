"""The image formats that are read, told by their first bytes."""

import re
import struct
from collections.abc import Callable
from io import BytesIO
from typing import NamedTuple

from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile
from pillow_heif.as_plugin import HeifImageFile


class Format(NamedTuple):
    name: str
    signature: bytes  # a regular expression
    open: Callable[[BytesIO], ImageFile]


def _open_heic(file: BytesIO) -> ImageFile:
    """libheif makes up the pixels of a file that is cut short, so look at its boxes' lengths."""
    data, start = file.getvalue(), 0
    while start + 16 <= len(data):
        length, kind, long_length = struct.unpack_from(">I4sQ", data, start)
        length = long_length if length == 1 else length
        if length < 8:  # 0 is a box that runs to the end
            break
        start += length
        if kind == b"mdat" and start > len(data):
            raise EOFError(f"{start - len(data)} bytes are missing")
    return HeifImageFile(file)  # type: ignore[no-untyped-call]


# Pillow's readers are called directly, not through its registry. So no other reader ever sees a
# request's bytes, and a program that imports Skerry finds Pillow's settings as it left them.
FORMATS = (
    Format("JPEG", rb"\xff\xd8\xff", JpegImageFile),  # an MPO starts with its main picture
    Format("PNG", rb"\x89PNG\r\n\x1a\n", PngImageFile),
    Format("WebP", rb"RIFF....WEBP", WebPImageFile),
    Format("GIF", rb"GIF8[79]a", GifImageFile),
    Format("BMP", rb"BM.{12}[\x0c-\x7c]\0\0\0", BmpImageFile),
    Format("TIFF", rb"II[*+]\0|MM\0[*+]", TiffImageFile),
    Format("AVIF", rb"....ftyp(?:....){0,8}avi[fs]", AvifImageFile),
    Format("HEIC", rb"....ftyp(?:he[iv][cxms]|mif1|msf1)", _open_heic),
)


def identify(data: bytes) -> Format | None:
    return next((each for each in FORMATS if re.match(each.signature, data, re.DOTALL)), None)
