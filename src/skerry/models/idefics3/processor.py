"""An image as Idefics3 reads it: a grid of square tiles, then an overview of the whole."""

import hashlib
import math
from collections.abc import Iterator

import msgspec
from PIL import Image

from skerry.checkpoints.config import VisionConfig
from skerry.request import Pixels

Size = tuple[int, int]

_BOUNDARY = "<fake_token_around_image>"
_MAX_EDGE = 4096  # the reference's cap on `longest_edge`

# A filter's table takes some 50 bytes for each pixel of an edge, so a strip of millions would
# need gigabytes. Pillow first averages blocks of an edge that shrinks by twice this or more.
_REDUCING_GAP = 256

_PIXEL_BYTES = 4  # as Pillow holds RGB
_EDGE_BYTES = 64  # a filter's table, and a pointer to each row
_TILE_OVERHEAD_BYTES = 4608  # its last page, and the objects that name it


class Idefics3Processor:
    marker = "<image>"

    def __init__(self, vision: VisionConfig) -> None:
        self.tile_tokens = vision.tile_tokens
        self.tile_cost = vision.tile_patches
        self.tile_bytes = 3 * vision.tile_size**2 + _TILE_OVERHEAD_BYTES
        self._vision = vision
        self._settings = msgspec.json.encode(vision)  # the tile's shape among them

    def layout(self, width: int, height: int) -> str:
        columns, rows = self._grid(self._scaled((width, height)))
        overview = f"{_BOUNDARY}<global-img>{self.marker}{_BOUNDARY}"
        if columns * rows == 1:
            return overview
        lines = (
            "".join(
                f"{_BOUNDARY}<row_{row + 1}_col_{column + 1}>{self.marker}"
                for column in range(columns)
            )
            for row in range(rows)
        )
        return "\n".join([*lines, "", overview])

    def tiles(
        self, image: Image.Image, full_size: Size | None = None
    ) -> Iterator[tuple[bytes, Pixels]]:
        # One resize would be quicker, but the model was trained on this chain of them.
        side = self._vision.tile_size
        image = self._resize(image, self._scaled(full_size or image.size))
        columns, rows = self._grid(image.size)
        if columns * rows > 1:
            image = self._resize(image, (columns * side, rows * side))
            for top in range(0, image.height, side):
                for left in range(0, image.width, side):
                    yield self._tile(image.crop((left, top, left + side, top + side)))
        yield self._tile(self._resize(image, (side, side)))

    def tiling_bytes(self, size: Size, full_size: Size) -> int:
        side = self._vision.tile_size
        scaled = self._scaled(full_size)
        columns, rows = self._grid(scaled)
        grid = columns * side, rows * side
        peak = max(
            _resizing_bytes(size, scaled),
            _PIXEL_BYTES * math.prod(scaled) + _resizing_bytes(scaled, grid),
            _PIXEL_BYTES * math.prod(grid) + _resizing_bytes(grid, (side, side)),
        )
        return peak + 2 * self.tile_bytes

    def _scaled(self, size: Size) -> Size:
        edge = self._vision.longest_edge
        if edge is None:
            return size
        width, height = _with_longest_edge(size, edge)
        if size[0] >= size[1]:
            height += height % 2
        else:
            width += width % 2
        size = max(width, 1), max(height, 1)
        if max(size) > _MAX_EDGE:
            width, height = _with_longest_edge(size, _MAX_EDGE)
        return max(width, 1), max(height, 1)

    def _grid(self, size: Size) -> Size:
        """Columns and rows."""
        if not self._vision.split:
            return 1, 1
        side = self._vision.tile_size
        width, height = _with_longest_edge(size, math.ceil(max(size) / side) * side)
        return max(math.ceil(width / side), 1), max(math.ceil(height / side), 1)

    def _resize(self, image: Image.Image, size: Size) -> Image.Image:
        if image.size == size:
            return image
        return image.resize(size, self._vision.resample, reducing_gap=_REDUCING_GAP)

    def _tile(self, image: Image.Image) -> tuple[bytes, Pixels]:
        pixels = Pixels(image.width, image.height, image.tobytes())
        digest = hashlib.sha256(self._settings)
        digest.update(pixels.data)
        return digest.digest(), pixels


def _resizing_bytes(source: Size, target: Size) -> int:
    """Pillow resizes one axis into an image of its own, and then the other."""
    if source == target:
        return 0
    width, height = (
        min(edge, 2 * _REDUCING_GAP * new) for edge, new in zip(source, target, strict=True)
    )
    reduced = 0 if (width, height) == source else width * height
    between = max(target[0] * height, width * target[1])
    return _PIXEL_BYTES * (reduced + between + math.prod(target)) + _EDGE_BYTES * (width + height)


def _with_longest_edge(size: Size, edge: int) -> Size:
    """Through a float ratio, as in the reference: exact division rounds some sizes otherwise."""
    width, height = size
    ratio = width / height
    return (edge, int(edge / ratio)) if width >= height else (int(edge * ratio), edge)
