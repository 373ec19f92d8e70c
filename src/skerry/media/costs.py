"""The most memory that decoding an image takes, from its header.

The factors are bytes a pixel. tests/chat/test_costs.py holds them to measurements.
"""

from typing import NamedTuple

from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    ROWSPERSTRIP,
    TILELENGTH,
    TILEWIDTH,
    TiffImageFile,
)

from skerry.media.depth import DEEP_MODES
from skerry.media.formats import identify

RGB_BYTES = 4  # as Pillow holds a pixel

_CODEC_BYTES = 3_000_000  # tables, threads and a colour transform
_HEIC_THREADS_BYTES = 4 * 4_000_000  # four tiles are decoded at once, each by its own decoder
_EDGE_BYTES = 64  # a few rows at a time, and a pointer to each row
_WHOLE_FILE_READERS = ("WebP", "AVIF", "HEIC")  # they copy the file, and decode it in one go


class DecodingCost(NamedTuple):
    pixel: int  # for each pixel that comes out, while it is decoded and converted
    passing: int  # the codec's own, until the pixels are out
    lasting: int  # the codec's own, for as long as the image lives
    scales: tuple[int, ...] = (1,)  # by which the codec can divide each edge

    def peak(self, pixels: int, afterwards: int) -> int:
        """`afterwards` is what the caller takes while it holds the decoded image."""
        return self.lasting + max(
            self.passing + self.pixel * pixels, RGB_BYTES * pixels + afterwards
        )


PLAIN_PHOTO = DecodingCost(2 * RGB_BYTES, 0, _CODEC_BYTES)  # a baseline JPEG, taken sideways


def header_bytes(data: bytes) -> int:
    """For opening the file."""
    file_format = identify(data)
    copies = 2 if file_format and file_format.name in _WHOLE_FILE_READERS else 0
    return _CODEC_BYTES + copies * len(data)


def decoding_cost(image: ImageFile, data: bytes, *, turned: bool) -> DecodingCost:
    """`image` is `data`, opened and not yet loaded."""
    pixels = image.width * image.height
    lasting = header_bytes(data) + _EDGE_BYTES * (image.width + image.height)
    cost = DecodingCost(_conversion(image, turned), 0, lasting)
    if isinstance(image, JpegImageFile):
        scales = tuple(scale for scale in (1, 2, 4, 8) if scale <= min(image.size))
        return cost._replace(passing=_jpeg_coefficients(image, data), scales=scales)
    if isinstance(image, TiffImageFile):  # Pillow turns it as it loads, unseen by the caller
        strip = _tiff_strip(image) + len(data) if image.use_load_libtiff else 0
        return cost._replace(pixel=_conversion(image, True), passing=strip)
    match image.format:
        case "WEBP":  # two canvases and a frame; a lossless one is first decoded apart
            return cost._replace(passing=2 * pixels, lasting=lasting + 12 * pixels)
        case "AVIF":  # planes of up to 16 bits, and a frame
            return cost._replace(lasting=lasting + 14 * pixels)
        case "HEIF":
            return cost._replace(passing=_HEIC_THREADS_BYTES + int(_heic_planes(image) * pixels))
    return cost


def _conversion(image: ImageFile, turned: bool) -> int:
    if image.mode in DEEP_MODES:
        return 18
    if image.has_transparency_data:
        profiled = "icc_profile" in image.info  # its colours are converted apart from its alpha
        return (8 if image.mode == "RGBA" else 12) + 5 * profiled
    if image.mode == "RGB":
        return RGB_BYTES * (1 + turned)
    return 9


def _jpeg_coefficients(image: JpegImageFile, data: bytes) -> int:
    """A file of several scans is held whole, at two bytes a sample, whatever the scale."""
    assert image.fp
    scan_of_every_channel = image.fp.tell() - 8 - 2 * image.layers
    if not image.info.get("progressive") and data.startswith(b"\xff\xda", scan_of_every_channel):
        return 0
    samples = [across * down for _, across, down, _ in image.layer]
    return 2 * (image.width + 32) * (image.height + 32) * sum(samples) // max(samples)


def _tiff_strip(image: TiffImageFile) -> int:
    tags, edge = image.tag_v2, max(image.size)
    if TILEWIDTH in tags:
        pixels = tags[TILEWIDTH] * tags[TILELENGTH]
    else:
        pixels = min(edge * tags.get(ROWSPERSTRIP, edge), image.width * image.height)
    # libtiff reads some kinds through a second strip, of RGBA.
    return int(pixels * (RGB_BYTES + max(tags.get(BITSPERSAMPLE, (1,))) / 2))


def _heic_planes(image: ImageFile) -> float:
    samples = {420: 1.5, 422: 2}.get(image.info.get("chroma", 444), 3) + (image.mode == "RGBA")
    sample_bytes = 2 if image.info.get("bit_depth", 8) > 8 else 1
    # Phones write a grid of tiles, and then the codec's own frames are only a tile large.
    copies = 1 if image.info.get("tiling") else 2
    return 2.5 + copies * samples * sample_bytes
