"""Brings grey images of more than 8 bits down to 8, which Pillow would do by clipping."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

DEEP_MODES = ("I;16", "I;16B", "I;16L", "I;16N", "I", "F")

_INTEGER_WHITES = (2**8 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_FLOAT_WHITES = (1, 2**8 - 1, 2**16 - 1)
_TIFF_UNSIGNED = (1,)
_TIFF_WHITE_IS_ZERO = 0


def to_eight_bits(image: Image.Image) -> Image.Image:
    """An L image, or LA if one value stands for transparent."""
    tags = getattr(image, "tag_v2", {})
    samples = np.asarray(image)
    if image.mode == "I" and tags.get(SAMPLEFORMAT, _TIFF_UNSIGNED) == _TIFF_UNSIGNED:
        samples = samples.view(np.uint32)
    levels = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    bits = tags.get(BITSPERSAMPLE, (16,))[0]
    if image.mode == "F":
        black, white = _guess_range(levels, _FLOAT_WHITES)
    elif image.mode == "I":
        black, white = _guess_range(levels, (2**15 - 1,) if bits == 16 else _INTEGER_WHITES)
    else:
        black, white = 0, 2**bits - 1
    if tags.get(PHOTOMETRIC_INTERPRETATION) == _TIFF_WHITE_IS_ZERO:
        black, white = white, black
    scale = 255 / (white - black)
    levels *= scale
    levels -= black * scale
    grey = Image.fromarray(np.rint(levels, out=levels).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return grey


def _guess_range(levels: NDArray[Any], usual_whites: tuple[int, ...]) -> tuple[float, float]:
    """Such files don't say what white is. Take the usual range that fits, or else the data's."""
    low, high = float(levels.min()), float(levels.max())
    if low < 0:
        return low, max(high, 0)
    for white in usual_whites:
        nearly_black = white != usual_whites[0] and high < white / 8
        if high <= float(np.float32(white)) and not nearly_black:
            return 0, white
    return 0, high
