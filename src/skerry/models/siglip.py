"""The SigLIP vision tower: patches in, one feature vector a patch out."""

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
        self.patch_embedding = ops.matrix(
            [embeddings.take("patch_embedding.weight", width, 3, patch, patch)],
            embeddings.take("patch_embedding.bias", width).floats(),
        )
        self.positions = ops.upload(
            embeddings.take("position_embedding.weight", patches, width).floats()
        )
        self.stack = EncoderStack(ops, config.tower, weights.under("encoder.layers"), patches)
        self.norm = load_layer_norm(ops, weights, "post_layernorm", width, config.tower.norm_eps)

    def forward(self, tile: Pixels) -> Tensor:
        """The features, row by row, in a buffer that the next call overwrites."""
        ops, patches = self.ops, patch_rows(tile, self.config)
        hidden = self.stack.hidden(len(patches))
        ops.copy(hidden, self.positions)
        ops.matmul(hidden, ops.upload(patches), self.patch_embedding, accumulate=True)
        self.stack.run(len(patches))
        ops.normalize(hidden, hidden, self.norm)
        return hidden
