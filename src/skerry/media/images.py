"""From an image file's bytes to the pixels that a person sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import NamedTuple

from PIL import Image
from PIL.ImageFile import ImageFile

from skerry.errors import RequestError
from skerry.media.audio_formats import identify_audio
from skerry.media.color import to_srgb
from skerry.media.costs import DecodingCost, decoding_cost
from skerry.media.formats import FORMATS, identify
from skerry.media.orientation import read_orientation

MAX_PIXELS = 120_000_000
_LIMIT = f"the limit of {MAX_PIXELS // 10**6} megapixels"


class Header(NamedTuple):
    size: tuple[int, int]  # what `decode_image` will give, at full scale
    cost: DecodingCost


def read_header(data: bytes) -> Header:
    """Decodes no pixels."""
    with _opened(data) as image:
        size, turn = read_orientation(image, data)
        return Header(size, decoding_cost(image, data, turned=turn is not None))


def scaled_down(size: tuple[int, int], scale: int) -> tuple[int, int]:
    return -(-size[0] // scale), -(-size[1] // scale)


def decode_image(data: bytes, scale: int = 1) -> Image.Image:
    """The first frame, upright, in 8-bit sRGB, with any transparency laid on white.

    `scale` is one of those that the header offers.
    """
    with _opened(data) as image:
        orientation = read_orientation(image, data)
        if scale > 1:
            image.draft(None, (image.width // scale, image.height // scale))
        pixels = to_srgb(image)
        if pixels is not image:
            image.close()  # frees its pixels before another copy is made
        if orientation.turn is not None:
            pixels = pixels.transpose(orientation.turn)
        if pixels.size != scaled_down(orientation.size, scale):
            raise ValueError("its pixels are not of the size that its header gives")
        pixels.info = {}  # the rotation and profile are spent, and must not be applied again
        return pixels


@contextmanager
def _opened(data: bytes) -> Iterator[ImageFile]:
    if not data:
        raise RequestError("it is empty")
    file_format = identify(data)
    if file_format is None:
        if audio := identify_audio(data):
            # These three hold video as often as not.
            kind = "audio or video" if audio.name in ("Ogg", "M4A", "WebM") else "audio"
            raise RequestError(f"it is {kind} ({audio.name}), not an image")
        *names, last = (each.name for each in FORMATS)
        raise RequestError(f"it is not a {', '.join(names)} or {last} file")
    try:
        image = file_format.open(BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise RequestError(f"at {image.width}x{image.height}, it is over {_LIMIT}")
        yield image
    except RequestError:
        raise
    except Image.DecompressionBombError:
        raise RequestError(f"it is over {_LIMIT}") from None
    except Exception as error:  # on damaged input, decoders raise nearly every type there is
        cause = " ".join(str(error).split()) or type(error).__name__
        raise RequestError(
            f"the {file_format.name} file is damaged, cut short or of a kind that is not "
            f"supported ({cause:.120})"
        ) from None
