"""An image as Idefics3 reads it: a grid of square tiles, then an overview of the whole."""

import itertools
import math
from collections.abc import Iterator

import msgspec
from PIL import Image

from skerry.checkpoints.families.idefics3 import Idefics3Vision
from skerry.models.media import Layout, Piece, Run
from skerry.models.tiling import PIXEL_BYTES, Size, digested, resized, resizing_bytes, tile_bytes
from skerry.request import Pixels

_BOUNDARY = "<fake_token_around_image>"
_MAX_EDGE = 4096  # the reference's cap on `longest_edge`


class Idefics3Processor:
    marker = filler = "<image>"
    separator = ""
    chat_template = None

    def __init__(self, vision: Idefics3Vision) -> None:
        side = vision.tile_size
        self._piece = Piece(vision.tile_tokens, vision.tile_patches, tile_bytes((side, side)))
        self._vision = vision
        self._settings = msgspec.json.encode(vision)

    def layout(self, width: int, height: int, index: int) -> Layout:
        columns, rows = self._grid(self._scaled((width, height)))
        runs = (Run(piece, 0, self._piece.rows) for piece in itertools.count())
        parts: list[str | Run] = []
        if columns * rows > 1:
            for row in range(rows):
                for column in range(columns):
                    parts += [f"{_BOUNDARY}<row_{row + 1}_col_{column + 1}>", next(runs)]
                parts.append("\n")
            parts.append("\n")
        overview = next(runs)
        parts += [f"{_BOUNDARY}<global-img>", overview, _BOUNDARY]
        return Layout(parts, [self._piece] * (overview.piece + 1))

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
            resizing_bytes(size, scaled),
            PIXEL_BYTES * math.prod(scaled) + resizing_bytes(scaled, grid),
            PIXEL_BYTES * math.prod(grid) + resizing_bytes(grid, (side, side)),
        )
        return peak + 2 * self._piece.held_bytes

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
        return resized(image, size, self._vision.resample)

    def _tile(self, image: Image.Image) -> tuple[bytes, Pixels]:
        return digested(image, self._settings)


def _with_longest_edge(size: Size, edge: int) -> Size:
    """Through a float ratio, as in the reference: exact division rounds some sizes otherwise."""
    width, height = size
    ratio = width / height
    return (edge, int(edge / ratio)) if width >= height else (int(edge * ratio), edge)
