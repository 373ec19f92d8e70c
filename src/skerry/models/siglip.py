"""The SigLIP vision tower: patches in, one feature vector a patch out."""

from abc import ABC, abstractmethod

import numpy as np

from skerry.backends.ops import Indices, Ops, Tensor
from skerry.checkpoints.config import VisionConfig
from skerry.checkpoints.weights import Weights
from skerry.models.blocks import load_layer_norm, patch_rows
from skerry.models.encoder_stack import EncoderStack
from skerry.request import Pixels

_POSITIONS = "embeddings.position_embedding.weight"


class _Siglip(ABC):
    def __init__(self, ops: Ops, config: VisionConfig, weights: Weights, max_patches: int) -> None:
        width, patch = config.tower.width, config.patch_size
        embeddings = weights.under("embeddings")
        self.ops = ops
        self.config = config
        self.patch_embedding = ops.matrix(
            [embeddings.take("patch_embedding.weight", width, 3, patch, patch)],
            embeddings.take("patch_embedding.bias", width).floats(),
        )
        self.stack = EncoderStack(ops, config.tower, weights.under("encoder.layers"), max_patches)
        self.norm = load_layer_norm(ops, weights, "post_layernorm", width, config.tower.norm_eps)

    def forward(self, tile: Pixels) -> Tensor:
        """The features, row by row, in a buffer that the next call overwrites."""
        ops, patches = self.ops, patch_rows(tile, self.config)
        hidden = self.stack.hidden(len(patches))
        self._write_positions(hidden, tile)
        ops.matmul(hidden, ops.upload(patches), self.patch_embedding, accumulate=True)
        self.stack.run(len(patches))
        ops.normalize(hidden, hidden, self.norm)
        return hidden

    @abstractmethod
    def _write_positions(self, hidden: Tensor, tile: Pixels) -> None: ...


class Tower(_Siglip):
    """For tiles of the one size that has a patch for each position."""

    def __init__(self, ops: Ops, config: VisionConfig, weights: Weights, patches: int) -> None:
        super().__init__(ops, config, weights, patches)
        self.positions = ops.upload(weights.take(_POSITIONS, patches, config.tower.width).floats())

    def _write_positions(self, hidden: Tensor, tile: Pixels) -> None:
        self.ops.copy(hidden, self.positions)


class AnySizeTower(_Siglip):
    """A square of positions is laid over the tile, and each patch takes the one at its corner."""

    def __init__(
        self, ops: Ops, config: VisionConfig, weights: Weights, max_patches: int, side: int
    ) -> None:
        super().__init__(ops, config, weights, max_patches)
        self._side = side
        self.positions = ops.matrix([weights.take(_POSITIONS, side * side, config.tower.width)])

    def _write_positions(self, hidden: Tensor, tile: Pixels) -> None:
        patch, side = self.config.patch_size, self._side
        down, across = buckets(tile.height // patch, side), buckets(tile.width // patch, side)
        self.ops.embed(hidden, self.positions, np.add.outer(down * side, across).ravel())


def buckets(patches: int, side: int) -> Indices:
    """floor(side * index / patches), but in float32 as in training, where a tie can fall short."""
    fractions = np.arange(patches, dtype=np.float32) * np.float32(1 / patches)
    boundaries = (np.arange(1, side) / side).astype(np.float32)
    return np.searchsorted(boundaries, fractions, "right").astype(np.int32)
