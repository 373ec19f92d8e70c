"""Where an image lies on its canvas of tiles. The floats round as the reference's do."""

import math
from collections.abc import Sequence

from skerry.models.tiling import Size


def best_canvas(size: Size, canvases: Sequence[Size]) -> Size:
    """The one that keeps the most pixels, then the smallest, then the first."""
    width, height = size

    def merit(canvas: Size) -> tuple[int, int]:
        scale = min(canvas[0] / width, canvas[1] / height)
        return min(int(width * scale) * int(height * scale), width * height), -math.prod(canvas)

    return max(canvases, key=merit)


def fitted(size: Size, canvas: Size) -> Size:
    """The image's size once it is scaled to touch two opposite edges of the canvas."""
    across, down = canvas[0] / size[0], canvas[1] / size[1]
    if across < down:
        return canvas[0], min(math.ceil(size[1] * across), canvas[1])
    return min(math.ceil(size[0] * down), canvas[0]), canvas[1]


def unpadded(size: Size, patches: Size) -> tuple[range, range]:
    """The columns and rows of the canvas's patches that show the image. A strip can have none."""
    (width, height), (columns, rows) = size, patches
    if width / height > columns / rows:
        return range(columns), _middle(rows, height * (columns / width))
    return _middle(columns, width * (rows / height)), range(rows)


def _middle(whole: int, shown: float) -> range:
    margin = (whole - int(round(shown, 7))) // 2
    return range(margin, whole - margin)
