"""From any pixel format and colour profile to opaque 8-bit sRGB."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageCms
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import PngImageFile

from skerry.media.depth import DEEP_MODES, to_eight_bits

_MODE_OF_COLOR_SPACE = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_COLOR_MODE = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}  # any other holds RGB
_SRGB_SPREAD = 2  # levels by which the many profiles of sRGB itself differ from one another


def to_srgb(file: ImageFile) -> Image.Image:
    """`file` is not yet loaded. It is itself the result if it is RGB already."""
    _rescale_transparent_color(file)
    file.load()
    image = to_eight_bits(file) if file.mode in DEEP_MODES else file
    transform = _transform_to_srgb(file.info.get("icc_profile"), _COLOR_MODE.get(image.mode, "RGB"))
    if not image.has_transparency_data:
        return _apply(transform, image) if transform else _in_mode(image, "RGB")
    image = _in_mode(image, "RGBA")
    sheet = Image.new("RGB", image.size, "white")
    sheet.paste(_apply(transform, image) if transform else image, mask=image)
    return sheet


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _rescale_transparent_color(file: ImageFile) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    if not isinstance(file, PngImageFile) or (color := file.info.get("transparency")) is None:
        return
    match file.tile[0].args:
        case "L;2":
            file.info["transparency"] = color * 255 // 3
        case "L;4":
            file.info["transparency"] = color * 255 // 15
        case "RGB;16B":
            file.info["transparency"] = tuple(channel >> 8 for channel in color)


def _transform_to_srgb(icc: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB, and for a profile that is damaged or doesn't fit, which viewers ignore."""
    if not icc:
        return None
    try:
        profile = ImageCms.ImageCmsProfile(BytesIO(icc))
        if _MODE_OF_COLOR_SPACE.get(profile.profile.xcolor_space) != mode:
            return None
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError, TypeError, ValueError):
        return None
    return transform if mode == "CMYK" or _changes_colors(transform) else None


def _changes_colors(transform: ImageCms.ImageCmsTransform) -> bool:
    """A profile's name proves nothing, so try it on a grid of colours."""
    grid = (np.indices((16, 16, 16), np.uint8) * 17).reshape(3, 1, -1).transpose(1, 2, 0)
    probe = Image.fromarray(grid).convert(transform.input_mode)
    before = np.asarray(probe.convert("RGB"), np.int16)
    return bool(np.abs(np.asarray(transform.apply(probe)) - before).max() > _SRGB_SPREAD)


def _apply(transform: ImageCms.ImageCmsTransform, image: Image.Image) -> Image.Image:
    image = _in_mode(image, transform.input_mode)
    return transform.apply_in_place(image) if image.mode == "RGB" else transform.apply(image)
