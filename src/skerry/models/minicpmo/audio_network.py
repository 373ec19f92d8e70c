"""MiniCPM-o's audio encoder: Whisper, then a projection and a mean over neighbouring frames."""

from collections.abc import Sequence

import numpy as np

from skerry.backends.ops import Ops, Tensor
from skerry.checkpoints.config import AudioConfig
from skerry.checkpoints.weights import Weights
from skerry.models.blocks import load_linear
from skerry.models.whisper import WhisperEncoder, encoder_frames, window_samples
from skerry.request import Samples


class MiniCpmAudioEncoder:
    def __init__(self, ops: Ops, config: AudioConfig, text_width: int, weights: Weights) -> None:
        connector = weights.under("audio_connector")
        self.ops = ops
        self.config = config
        self.most_rows = config.positions // config.pool
        self.whisper = WhisperEncoder(ops, config, weights.under("audio"))
        self.first = load_linear(
            ops, connector, {"linear1": text_width}, config.tower.width, bias=True
        )
        self.second = load_linear(ops, connector, {"linear2": text_width}, text_width, bias=True)
        self._text_width = text_width

    def encode(self, piece: Samples) -> Tensor:
        ops, pool, width = self.ops, self.config.pool, self._text_width
        samples = np.frombuffer(piece.data, np.float32)
        rows = encoder_frames(len(samples)) // pool
        features = ops.rows(self.whisper.forward(samples), 0, rows * pool)
        projected = ops.empty(rows * pool, width)
        ops.matmul(projected, features, self.first, activation="relu")
        # The reference pools last. The second layer is linear, so this is the same for less work.
        pooled = ops.download(projected).reshape(rows, pool, width).mean(axis=1)
        del projected
        embeddings = ops.empty(rows, width)
        ops.matmul(embeddings, ops.upload(pooled), self.second)
        return embeddings

    def largest(self) -> Sequence[Samples]:
        return [Samples(np.zeros(window_samples(self.config), np.float32).tobytes())]
