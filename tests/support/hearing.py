"""What transformers makes of a clip, for Whisper and for the small MiniCPM-o."""

import torch
from torch.nn import functional
from transformers import WhisperFeatureExtractor

WINDOW = 30 * 16_000


def features(samples, bins=80):
    """Bands by frames, cut to the frames that the extractor itself calls real."""
    made = WhisperFeatureExtractor(bins)(
        samples, sampling_rate=16_000, return_attention_mask=True, return_tensors="pt"
    )
    return made.input_features[0, :, : made.attention_mask.sum()]


@torch.no_grad()
def encoded_by_seconds(encoder, samples):
    """A WhisperEncoder's own layers, where a frame sees to the end of its second."""
    hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(features(samples))))).T
    hidden = (hidden + encoder.embed_positions.weight[: len(hidden)])[None]
    second = torch.arange(hidden.shape[1]) // 50
    mask = torch.where(second[None] <= second[:, None], 0.0, -torch.inf)[None, None]
    for layer in encoder.layers:
        hidden = layer(hidden, mask)
    return encoder.layer_norm(hidden)[0]


@torch.no_grad()
def hear(model, samples):
    """The decoder's input for a clip."""
    first, second = model.audio_projection_layer.values()
    windows = (samples[start : start + WINDOW] for start in range(0, len(samples), WINDOW))
    projected = [second(first(encoded_by_seconds(model.apm, each)).relu()) for each in windows]
    return torch.cat([functional.avg_pool1d(each.T, 2).T for each in projected if len(each) > 1])


def placeholder(rows):
    """The text that stands for a clip of so many rows."""
    seconds = ("<unk>" * min(25, rows - start) for start in range(0, rows, 25))
    return "".join(f"<|audio_start|>{second}<|audio_end|>" for second in seconds)
