"""The images and clips that a Python program has, as the request type takes them."""

import os
from io import BytesIO
from pathlib import Path

import PIL.Image
from PIL.ExifTags import Base

from skerry.errors import RequestError
from skerry.request import Audio, Image

AudioLike = str | os.PathLike[str] | bytes
ImageLike = str | os.PathLike[str] | bytes | PIL.Image.Image

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_TIFF_MODES = ("CMYK", "LAB", "I", "F", "I;16L")


def to_image(image: ImageLike, number: int) -> Image:
    match image:
        case str() | bytes():
            return Image(image)
        case os.PathLike():
            return Image(Path(image))
        case PIL.Image.Image():
            try:
                return Image(_as_file(image))
            except (OSError, ValueError, SyntaxError) as error:
                raise RequestError(
                    f"image {number} can't be read: {error}", param="images"
                ) from error
    raise RequestError(
        f"image {number} must be a path, a URL, bytes or a PIL image, not {type(image).__name__}",
        param="images",
    )


def to_audio(clip: AudioLike, number: int) -> Audio:
    match clip:
        case str() | bytes():
            return Audio(clip)
        case os.PathLike():
            return Audio(Path(clip))
    raise RequestError(
        f"audio {number} must be a path, a URL or a file's bytes, not {type(clip).__name__}",
        param="audio",
    )


def _as_file(image: PIL.Image.Image) -> bytes:
    """Lossless, and with its rotation and profile, so that it takes the path of every image."""
    image.load()
    exif = PIL.Image.Exif()
    exif[Base.Orientation] = image.getexif().get(Base.Orientation, 1)
    metadata = {"exif": exif, "icc_profile": image.info.get("icc_profile")}
    file = BytesIO()
    if image.mode in _TIFF_MODES:
        image.save(file, "TIFF", compression="raw", **metadata)
    else:
        storable = image if image.mode in _PNG_MODES else image.convert("RGBA")
        storable.save(file, "PNG", compress_level=0, **metadata)
    return file.getvalue()
