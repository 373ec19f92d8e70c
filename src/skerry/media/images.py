"""From an image file's bytes to the pixels that a person sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from PIL import Image
from PIL.ImageFile import ImageFile

from skerry.errors import RequestError
from skerry.media.color import to_srgb
from skerry.media.formats import FORMATS, identify
from skerry.media.orientation import read_orientation

MAX_PIXELS = 120_000_000
_LIMIT = f"the limit of {MAX_PIXELS // 10**6} megapixels"


def image_size(data: bytes) -> tuple[int, int]:
    """The width and height that `decode_image` will give, from the header alone."""
    with _opened(data) as image:
        return read_orientation(image, data).size


def decode_image(data: bytes) -> Image.Image:
    """The first frame, upright, in 8-bit sRGB, with any transparency laid on white."""
    with _opened(data) as image:
        orientation = read_orientation(image, data)
        pixels = to_srgb(image)
        if pixels is not image:
            image.close()  # frees its pixels before another copy is made
        if orientation.turn is not None:
            pixels = pixels.transpose(orientation.turn)
        if pixels.size != orientation.size:
            raise ValueError("its pixels are not of the size that its header gives")
        pixels.info = {}  # the rotation and profile are spent, and must not be applied again
        return pixels


@contextmanager
def _opened(data: bytes) -> Iterator[ImageFile]:
    if not data:
        raise RequestError("it is empty")
    file_format = identify(data)
    if file_format is None:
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
