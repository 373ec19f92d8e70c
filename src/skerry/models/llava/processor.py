"""An image as LLaVA 1.6 reads it: an overview, then a map of its tiles' patches, row by row."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from PIL import Image

from skerry.checkpoints.families.llava import LlavaVision
from skerry.models.llava.geometry import best_canvas, fitted, unpadded
from skerry.models.media import Layout, Piece, Run
from skerry.models.tiling import PIXEL_BYTES, Size, digested, resized, resizing_bytes, tile_bytes
from skerry.request import Pixels

# The layout that LLaVA 1.6 Mistral is published with. The tokenizer adds the BOS.
_CHAT_TEMPLATE = r"""
{%- for turn in messages -%}
  {%- set words = turn.content | selectattr("text", "defined") | join(attribute="text") -%}
  {%- if turn.role == "user" -%}
    {%- set images = turn.content | rejectattr("text", "defined") | list | length -%}
    {{- "[INST] " ~ "<image>\n" * images ~ words ~ " [/INST]" -}}
  {%- elif turn.role == "assistant" -%}
    {{- " " ~ words ~ eos_token ~ " " -}}
  {%- elif turn.role == "system" -%}
    {{- "<<SYS>>\n" ~ words ~ "\n<</SYS>>\n\n" -}}
  {%- else -%}
    {{- raise_exception("it has no place for the role " ~ turn.role) -}}
  {%- endif -%}
{%- endfor -%}
"""


class _Map(NamedTuple):
    """What is left of a canvas once its padding is taken off."""

    canvas: Size
    columns: dict[int, range]  # the patches kept in each column of tiles that keeps any
    rows: dict[int, range]

    @property
    def tiles(self) -> list[tuple[int, int]]:
        """Each one's row and column."""
        return list(itertools.product(self.rows, self.columns))


class LlavaProcessor:
    marker = filler = "<image>"
    separator = "\n"
    chat_template = _CHAT_TEMPLATE

    def __init__(self, vision: LlavaVision) -> None:
        self._vision = vision
        self._tile = vision.tile_size, vision.tile_size
        self._patches = vision.tile_side**2
        self._piece = Piece(vision.tile_rows, self._patches + 1, tile_bytes(self._tile))
        self._settings = msgspec.json.encode(vision)

    def layout(self, width: int, height: int, index: int) -> Layout:
        runs = [Run(0, 0, self._patches)]
        if not self._vision.canvases:
            return Layout(runs, [self._piece])
        kept, side = self._map((width, height)), self._vision.tile_side
        pieces = {tile: piece for piece, tile in enumerate(kept.tiles, 1)}
        for tile_row, rows in kept.rows.items():
            for row in rows:
                runs += [
                    Run(pieces[tile_row, tile_column], row * side + columns.start, len(columns))
                    for tile_column, columns in kept.columns.items()
                ]
                # Every piece ends in the newline, and the last one used is sure to be at hand.
                runs.append(Run(runs[-1].piece, self._patches, 1))
        return Layout(runs, [self._piece] * (1 + len(pieces)))

    def tiles(
        self, image: Image.Image, full_size: Size | None = None
    ) -> Iterator[tuple[bytes, Pixels]]:
        vision, size = self._vision, full_size or image.size
        if not vision.canvases:  # LLaVA 1.5 pads one tile with the mean colour
            image = resized(image, fitted(size, self._tile), vision.resample)
            yield self._cut(image, self._tile, 0, 0, tuple(map(int, vision.mean)))
            return
        yield digested(resized(image, self._tile, vision.resample), self._settings)
        kept = self._map(size)
        if kept.tiles:
            image = resized(image, fitted(size, kept.canvas), vision.resample)
        for row, column in kept.tiles:
            yield self._cut(image, kept.canvas, row, column, (0, 0, 0))

    def tiling_bytes(self, size: Size, full_size: Size) -> int:
        scaled = fitted(full_size, best_canvas(full_size, self._vision.canvases or [self._tile]))
        resizing = max(resizing_bytes(size, self._tile), resizing_bytes(size, scaled))
        return resizing + PIXEL_BYTES * math.prod(self._tile) + 2 * self._piece.held_bytes

    def _map(self, size: Size) -> _Map:
        tile, side = self._vision.tile_size, self._vision.tile_side
        width, height = canvas = best_canvas(size, self._vision.canvases)
        columns, rows = unpadded(size, (width // tile * side, height // tile * side))
        return _Map(canvas, _by_tile(columns, side), _by_tile(rows, side))

    def _cut(
        self, image: Image.Image, canvas: Size, row: int, column: int, padding: tuple[int, ...]
    ) -> tuple[bytes, Pixels]:
        """One tile of a canvas that has the image at its centre."""
        left = (canvas[0] - image.width) // 2 - column * self._vision.tile_size
        top = (canvas[1] - image.height) // 2 - row * self._vision.tile_size
        tile = Image.new("RGB", self._tile, padding)
        tile.paste(image, (left, top))
        return digested(tile, self._settings)


def _by_tile(patches: range, side: int) -> dict[int, range]:
    """A line of the canvas's patches, as each tile that it crosses numbers them."""
    tiles = sorted({patch // side for patch in patches})
    return {
        tile: range(max(patches.start - tile * side, 0), min(patches.stop - tile * side, side))
        for tile in tiles
    }
