"""The CLIP vision tower, up to the block whose features a language model reads."""

from skerry.backends.ops import Ops, Tensor
from skerry.checkpoints.config import VisionConfig
from skerry.checkpoints.weights import Weights
from skerry.models.blocks import load_layer_norm, patch_rows
from skerry.models.encoder_stack import EncoderStack
from skerry.request import Pixels


class Tower:
    def __init__(self, ops: Ops, config: VisionConfig, weights: Weights, patches: int) -> None:
        width, patch = config.tower.width, config.patch_size
        embeddings = weights.under("embeddings")
        self.ops = ops
        self.config = config
        self.rows = 1 + patches  # the class token comes first
        self.patch_embedding = ops.matrix(
            [embeddings.take("patch_embedding.weight", width, 3, patch, patch)]
        )
        positions = embeddings.take("position_embedding.weight", self.rows, width).floats()
        positions[0] += embeddings.take("class_embedding", width).floats()
        self.positions = ops.upload(positions)
        self.norm = load_layer_norm(ops, weights, "pre_layrnorm", width, config.tower.norm_eps)
        self.stack = EncoderStack(ops, config.tower, weights.under("encoder.layers"), self.rows)

    def forward(self, tile: Pixels) -> Tensor:
        """The patches' features, row by row, in a buffer that the next call overwrites."""
        ops, hidden = self.ops, self.stack.hidden(self.rows)
        features, patches = ops.rows(hidden, 1, self.rows), patch_rows(tile, self.config)
        ops.copy(hidden, self.positions)
        ops.matmul(features, ops.upload(patches), self.patch_embedding, accumulate=True)
        ops.normalize(hidden, hidden, self.norm)
        self.stack.run(self.rows)
        return features
