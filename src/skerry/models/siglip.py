"""The SigLIP vision tower: patches in, one feature vector a patch out."""

import numpy as np

from skerry.backends.ops import PAGE_SLOTS, AttentionShape, BatchLayout, Floats, Ops, Tensor
from skerry.checkpoints.config import VisionConfig
from skerry.checkpoints.weights import Weights
from skerry.models.blocks import load_layer_norm, load_linear
from skerry.request import Pixels


class Layer:
    def __init__(self, ops: Ops, config: VisionConfig, weights: Weights) -> None:
        width, eps = config.width, config.norm_eps
        attention, mlp = weights.under("self_attn"), weights.under("mlp")
        qkv = dict.fromkeys(("q_proj", "k_proj", "v_proj"), width)
        self.attention_norm = load_layer_norm(ops, weights, "layer_norm1", width, eps)
        self.qkv = load_linear(ops, attention, qkv, width, bias=True)
        self.out = load_linear(ops, attention, {"out_proj": width}, width, bias=True)
        self.mlp_norm = load_layer_norm(ops, weights, "layer_norm2", width, eps)
        self.up = load_linear(ops, mlp, {"fc1": config.mlp_width}, width, bias=True)
        self.down = load_linear(ops, mlp, {"fc2": width}, config.mlp_width, bias=True)


class Tower:
    def __init__(self, ops: Ops, config: VisionConfig, weights: Weights) -> None:
        width, patch, patches = config.width, config.patch_size, config.tile_patches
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
        self.layers = [
            Layer(ops, config, weights.under(f"encoder.layers.{index}"))
            for index in range(config.layers)
        ]
        self.norm = load_layer_norm(ops, weights, "post_layernorm", width, config.norm_eps)

        # No layer's keys outlive it, so all share the pages of one.
        shape = AttentionShape(config.heads, config.heads, width // config.heads)
        pages = -(-patches // PAGE_SLOTS)
        self._cache = ops.cache(shape, 1, pages).layers[0]
        self._batch = ops.batch(
            BatchLayout(
                first_rows=np.array([0, patches], np.int32),
                first_slots=np.zeros(1, np.int32),
                page_tables=np.arange(pages, dtype=np.int32)[None],
                visible=np.full(patches, patches, np.int32),
            )
        )
        self._hidden = ops.buffer(patches, width)
        self._qkv = ops.buffer(patches, shape.qkv_width)
        self._attended = ops.buffer(patches, width)
        self._mlp = ops.buffer(patches, config.mlp_width)

    def forward(self, tile: Pixels) -> Tensor:
        """The features, row by row, in a buffer that the next call overwrites."""
        ops, hidden = self.ops, self._hidden
        ops.copy(hidden, self.positions)
        ops.matmul(hidden, ops.upload(self._patches(tile)), self.patch_embedding, accumulate=True)
        for layer in self.layers:
            ops.matmul(self._qkv, hidden, layer.qkv, layer.attention_norm)
            ops.attention(self._attended, self._qkv, self._cache, self._batch)
            ops.matmul(hidden, self._attended, layer.out, accumulate=True)
            ops.matmul(self._mlp, hidden, layer.up, layer.mlp_norm, self.config.activation)
            ops.matmul(hidden, self._mlp, layer.down, accumulate=True)
        ops.normalize(hidden, hidden, self.norm)
        return hidden

    def _patches(self, tile: Pixels) -> Floats:
        """A row for each patch, by channel, then row, then column, as the convolution reads it."""
        size = self.config.patch_size
        rows, columns = tile.height // size, tile.width // size
        pixels = np.frombuffer(tile.data, np.uint8).reshape(tile.height, tile.width, 3)
        grid = pixels[: rows * size, : columns * size].reshape(rows, size, columns, size, 3)
        values = grid.transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1).astype(np.float32)
        values -= np.repeat(np.array(self.config.mean, np.float32), size * size)
        values /= np.repeat(np.array(self.config.std, np.float32), size * size)
        return values
