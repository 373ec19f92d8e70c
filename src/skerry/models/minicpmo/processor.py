"""An image as MiniCPM reads it: an overview of the whole, then a grid of slices."""

import itertools
import math
from collections.abc import Iterator

import msgspec
from PIL import Image

from skerry.checkpoints.families.minicpmo import MiniCpmVision
from skerry.models.media import Layout, Piece, Run
from skerry.models.minicpmo.slicing import slicing_of
from skerry.models.tiling import Size, digested, resized, resizing_bytes, tile_bytes
from skerry.request import Pixels


class MiniCpmProcessor:
    marker = "(<image>./</image>)"
    filler = "<unk>"
    separator = "\n"
    chat_template = None

    def __init__(self, vision: MiniCpmVision) -> None:
        self._vision = vision
        self._settings = msgspec.json.encode(vision)

    def layout(self, width: int, height: int, index: int) -> Layout:
        slicing = slicing_of((width, height), self._vision)
        runs = (Run(piece, 0, self._vision.queries) for piece in itertools.count())
        number = f"<image_id>{index}</image_id>" if self._vision.numbers_images else ""
        parts: list[str | Run] = [f"{number}<image>", next(runs), "</image>"]
        for row in range(slicing.rows):
            if row:
                parts.append("\n")
            for _ in range(slicing.columns):
                parts += ["<slice>", next(runs), "</slice>"]
        slices = [self._piece(slicing.slice)] * (slicing.columns * slicing.rows)
        return Layout(parts, [self._piece(slicing.overview), *slices])

    def tiles(
        self, image: Image.Image, full_size: Size | None = None
    ) -> Iterator[tuple[bytes, Pixels]]:
        slicing, resample = slicing_of(full_size or image.size, self._vision), self._vision.resample
        yield digested(resized(image, slicing.overview, resample), self._settings)
        if not slicing.rows:
            return
        canvas = resized(image, slicing.canvas, resample)
        width, height = slicing.slice
        for top in range(0, canvas.height, height):
            for left in range(0, canvas.width, width):
                yield digested(canvas.crop((left, top, left + width, top + height)), self._settings)

    def tiling_bytes(self, size: Size, full_size: Size) -> int:
        slicing = slicing_of(full_size, self._vision)
        targets = [slicing.overview, slicing.canvas] if slicing.rows else [slicing.overview]
        # A slice is cropped, and then packed in blocks that are joined.
        cutting = 3 * max(tile_bytes(slicing.overview), tile_bytes(slicing.slice))
        return max(resizing_bytes(size, target) for target in targets) + cutting

    def _piece(self, size: Size) -> Piece:
        patches = math.prod(size) // self._vision.patch_size**2
        return Piece(self._vision.queries, patches, tile_bytes(size))
