"""The Whisper encoder in MiniCPM-o's config.json."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from skerry.checkpoints.bounds import Count
from skerry.checkpoints.config import AudioConfig, TowerConfig
from skerry.checkpoints.hf_config import activation_named
from skerry.checkpoints.json_file import read_json
from skerry.errors import ModelError
from skerry.request import SAMPLE_RATE

FRAMES_PER_SECOND = 50  # of the encoder
_NORM_EPS = 1e-5


class _Whisper(Struct):
    d_model: Count = 384
    encoder_ffn_dim: Count = 1536
    encoder_layers: Count = 4
    encoder_attention_heads: Count = 6
    num_mel_bins: Count = 80
    max_source_positions: Annotated[int, Meta(ge=FRAMES_PER_SECOND, lt=2**31)] = 1500
    activation_function: str = "gelu"


class _Model(Struct):
    audio_config: _Whisper = msgspec.field(default_factory=_Whisper)
    audio_pool_step: Annotated[int, Meta(gt=0, le=FRAMES_PER_SECOND)] = 2
    audio_chunk_length: Annotated[float, Meta(lt=2**20)] = 1.0  # seconds; 0 or less is no chunks


class _Features(Struct):
    """Each Whisper has these values, and they are built into models/log_mel.py."""

    sampling_rate: int = SAMPLE_RATE
    n_fft: int = 400
    hop_length: int = 160


def read_audio(folder: Path, fields: dict[str, Any]) -> AudioConfig:
    """From config.json's fields. May raise msgspec.ValidationError."""
    model = msgspec.convert(fields, _Model)
    whisper = model.audio_config
    if whisper.d_model % whisper.encoder_attention_heads:
        raise ModelError("config.json is inconsistent: the audio encoder's sizes don't divide")
    features = read_json(folder / "preprocessor_config.json", _Features, required=False)
    if features != _Features():
        raise ModelError(
            "preprocessor_config.json asks for audio features that are not supported: "
            "sampling_rate, n_fft and hop_length must be 16000, 400 and 160"
        )
    chunk_frames = int(model.audio_chunk_length * FRAMES_PER_SECOND)
    return AudioConfig(
        tower=TowerConfig(
            width=whisper.d_model,
            mlp_width=whisper.encoder_ffn_dim,
            layers=whisper.encoder_layers,
            heads=whisper.encoder_attention_heads,
            norm_eps=_NORM_EPS,
            activation=activation_named(whisper.activation_function),
        ),
        mel_bins=whisper.num_mel_bins,
        positions=whisper.max_source_positions,
        chunk_frames=chunk_frames if chunk_frames > 0 else whisper.max_source_positions,
        pool=model.audio_pool_step,
    )
