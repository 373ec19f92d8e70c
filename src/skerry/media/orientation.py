"""Which way up an image is shown, found without decoding it."""

import struct
from typing import NamedTuple

from PIL import ExifTags, Image
from PIL.Image import Transpose
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

_EXIF_TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}
_SIDEWAYS = {_EXIF_TURNS[value] for value in (5, 6, 7, 8)}
_PNG_SIGNATURE_BYTES = 8
_PNG_CHUNK_HEADER = struct.Struct(">I4s")
_PNG_CHECKSUM_BYTES = 4


class Orientation(NamedTuple):
    size: tuple[int, int]  # when upright
    turn: Transpose | None  # what is left to do to the decoded pixels


def read_orientation(image: ImageFile, data: bytes) -> Orientation:
    """`image` is `data`, opened and not yet loaded."""
    if isinstance(image, PngImageFile) and (exif := _png_exif(data)):
        image.info["exif"] = exif
    turn = _exif_turn(image)  # libheif turns a HEIC itself, and its reader clears the tag
    width, height = image.size
    if is_tiff := isinstance(image, TiffImageFile):
        width, height = image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]
    size = (height, width) if turn in _SIDEWAYS else (width, height)
    return Orientation(size, None if is_tiff else turn)  # Pillow turns a TIFF as it loads


def _exif_turn(image: ImageFile) -> Transpose | None:
    try:
        # The base class's method, since PNG's own decodes every pixel to look for more tags.
        return _EXIF_TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return None  # viewers show a picture whose metadata is damaged


def _png_exif(data: bytes) -> bytes | None:
    """Some programs write this chunk after the pixels, where opening the file doesn't reach."""
    start = _PNG_SIGNATURE_BYTES
    while start + _PNG_CHUNK_HEADER.size <= len(data):
        length, kind = _PNG_CHUNK_HEADER.unpack_from(data, start)
        start += _PNG_CHUNK_HEADER.size
        if kind == b"eXIf":
            return data[start : start + length]
        if kind == b"IEND":
            break
        start += length + _PNG_CHECKSUM_BYTES
    return None
