"""Whisper's encoder: samples in, one feature vector for each 20 ms out."""

import numpy as np

from skerry.backends.ops import Floats, Matrix, Ops, Tensor
from skerry.checkpoints.config import AudioConfig
from skerry.checkpoints.weights import Weights
from skerry.models.blocks import load_layer_norm
from skerry.models.encoder_stack import BlockNames, EncoderStack
from skerry.models.log_mel import HOP, frame_count, log_mel

_TAPS = 3  # of both convolutions
_STRIDE = 2  # of the second
FRAME_SAMPLES = _STRIDE * HOP

_NAMES = BlockNames("self_attn_layer_norm", "final_layer_norm", "fc1", "fc2", key_bias=False)


def encoder_frames(samples: int) -> int:
    return -(-frame_count(samples) // _STRIDE)


def window_samples(config: AudioConfig) -> int:
    return config.positions * FRAME_SAMPLES


class WhisperEncoder:
    def __init__(self, ops: Ops, config: AudioConfig, weights: Weights) -> None:
        tower = config.tower
        self.ops = ops
        self.config = config
        self.conv1 = _load_convolution(ops, weights.under("conv1"), tower.width, config.mel_bins)
        self.conv2 = _load_convolution(ops, weights.under("conv2"), tower.width, tower.width)
        self.positions = ops.upload(
            weights.take("embed_positions.weight", config.positions, tower.width).floats()
        )
        self.stack = EncoderStack(ops, tower, weights.under("layers"), config.positions, _NAMES)
        self.norm = load_layer_norm(ops, weights, "layer_norm", tower.width, tower.norm_eps)

    def forward(self, samples: Floats) -> Tensor:
        """For up to one window, in a buffer that the next call overwrites."""
        ops, chunk = self.ops, self.config.chunk_frames
        frames = encoder_frames(len(samples))
        hidden = self.stack.hidden(frames)
        ops.copy(hidden, ops.rows(self.positions, 0, frames))
        self._add_convolved(hidden, samples)
        chunk_ends = (np.arange(frames, dtype=np.int32) // chunk + 1) * chunk
        self.stack.run(frames, np.minimum(chunk_ends, frames))
        ops.normalize(hidden, hidden, self.norm)
        return hidden

    def _add_convolved(self, hidden: Tensor, samples: Floats) -> None:
        ops, config = self.ops, self.config
        bands = log_mel(samples, config.mel_bins, window_samples(config))
        first = ops.empty(len(bands), config.tower.width)
        ops.matmul(first, ops.upload(_neighbourhoods(bands, 1)), self.conv1, activation="gelu")
        inputs = ops.upload(_neighbourhoods(ops.download(first), _STRIDE))
        ops.matmul(hidden, inputs, self.conv2, activation="gelu", accumulate=True)


def _load_convolution(ops: Ops, weights: Weights, outputs: int, inputs: int) -> Matrix:
    kernel = weights.take("weight", outputs, inputs, _TAPS)
    return ops.matrix([kernel], weights.take("bias", outputs).floats())


def _neighbourhoods(frames: Floats, stride: int) -> Floats:
    """Each frame between its two neighbours, by channel and then by time, as a kernel is stored."""
    centres, after = frames[::stride], frames[1::stride]
    rows = np.zeros((*centres.shape, _TAPS), np.float32)
    rows[1:, :, 0] = frames[stride - 1 : -1 : stride]
    rows[:, :, 1] = centres
    rows[: len(after), :, 2] = after
    return rows.reshape(len(rows), -1)
