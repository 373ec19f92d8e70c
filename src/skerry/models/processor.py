"""What the front knows of a model's images, with no weights and no network."""

from collections.abc import Iterator
from typing import Protocol

from PIL import Image

from skerry.checkpoints.config import ModelConfig
from skerry.models.idefics3.processor import Idefics3Processor
from skerry.request import Pixels


class Processor(Protocol):
    """Turns an image into tiles, each of which is encoded alone and fills one span."""

    marker: str  # the control token that stands for an image, and then for a tile's positions
    tile_tokens: int
    tile_cost: int
    tile_bytes: int  # the memory that one tile holds

    def layout(self, width: int, height: int) -> str:
        """The text that replaces an image's marker. It holds one marker for each tile."""

    def tiles(
        self, image: Image.Image, full_size: tuple[int, int] | None = None
    ) -> Iterator[tuple[bytes, Pixels]]:
        """Each tile's digest and pixels, in the layout's order.

        `full_size` is what the layout was made for, if the image was decoded at a smaller scale.
        """

    def tiling_bytes(self, size: tuple[int, int], full_size: tuple[int, int]) -> int:
        """The most memory that `tiles` takes, beside the image and the tiles themselves."""


def processor_for(config: ModelConfig) -> Processor | None:
    """None for a model that reads no images."""
    match config.family:
        case "llama":
            return None
        case "idefics3":
            assert config.vision
            return Idefics3Processor(config.vision)
