"""The sizes of the pieces that MiniCPM sees an image as: an overview, and a grid of slices.

The arithmetic is the reference's, step for step and in floats, since its roundings settle ties.
"""

import math
from dataclasses import dataclass

from skerry.checkpoints.families.minicpmo import MiniCpmVision
from skerry.models.tiling import Size


@dataclass(frozen=True)
class Slicing:
    overview: Size
    slice: Size = (0, 0)
    columns: int = 0
    rows: int = 0

    @property
    def canvas(self) -> Size:
        """What the image is stretched to, before it is cut."""
        return self.slice[0] * self.columns, self.slice[1] * self.rows


def slicing_of(size: Size, vision: MiniCpmVision) -> Slicing:
    width, height = size
    overview = _fit(width, height, vision)
    wanted = min(math.ceil(width * height / vision.piece_side**2), vision.max_slices)
    if wanted <= 1:
        return Slicing(overview)
    grids = [
        (columns, count // columns)
        for count in range(max(wanted - 1, 2), min(wanted + 1, vision.max_slices) + 1)
        for columns in range(1, count + 1)
        if count % columns == 0
    ]
    shape = math.log(width / height)
    columns, rows = min(grids, key=lambda grid: abs(shape - math.log(grid[0] / grid[1])))
    one_slice = _fit(_steps(width, columns), _steps(height, rows), vision)
    return Slicing(overview, one_slice, columns, rows)


def max_patches(vision: MiniCpmVision) -> int:
    """In one piece. Rounding adds most where it makes two rows of one and a half."""
    return math.ceil(4 / 3 * (vision.piece_side / vision.patch_size) ** 2) + 1


def _fit(width: int, height: int, vision: MiniCpmVision) -> Size:
    """The same shape in whole patches, with about the area of the model's square."""
    ratio, patch, most = width / height, vision.patch_size, max_patches(vision)
    new_height = int(vision.piece_side / math.sqrt(ratio))
    across, down = _steps(int(new_height * ratio), patch), _steps(new_height, patch)
    # A hairline is widened to one patch. The reference lets its length grow without bound.
    return min(across, most) * patch, min(down, most) * patch


def _steps(length: int, step: int) -> int:
    """Halves round to even."""
    return max(round(length / step), 1)
