"""A clip as MiniCPM-o reads it: windows of 30 seconds, and wrapper tokens around each second."""

import hashlib
from collections.abc import Iterator

import msgspec

from skerry.backends.ops import Floats
from skerry.checkpoints.config import AudioConfig
from skerry.errors import RequestError
from skerry.models.media import Layout, Piece, Run
from skerry.models.whisper import FRAME_SAMPLES, encoder_frames, window_samples
from skerry.request import SAMPLE_RATE, Samples

_SAMPLE_BYTES = 4
_WINDOW_OVERHEAD_BYTES = 4608  # its last page, and the objects that name it

# ChatML with no default system turn. The reply opens as one that could also be spoken.
_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}"
    "<|im_start|>assistant\n<|spk_bos|><|spk|><|spk_eos|><|tts_bos|>"
    "{% endif %}"
)


class MiniCpmAudioProcessor:
    marker = "(<audio>./</audio>)"
    filler = "<unk>"
    separator = "\n"
    chat_template = _TEMPLATE

    def __init__(self, config: AudioConfig) -> None:
        self._window = window_samples(config)
        self._pool = config.pool
        self._second_rows = encoder_frames(SAMPLE_RATE) // config.pool
        self._too_short = (config.pool - 1) * FRAME_SAMPLES  # so many samples make no token
        self._settings = msgspec.json.encode(config)

    def layout(self, samples: int) -> Layout:
        if samples <= self._too_short:
            raise RequestError(
                f"it is too short: the model needs over {1000 * self._too_short // SAMPLE_RATE} ms"
            )
        parts: list[str | Run] = []
        pieces = []
        for index, start in enumerate(self._starts(samples)):
            length = min(self._window, samples - start)
            frames = encoder_frames(length)
            rows = frames // self._pool
            pieces.append(Piece(rows, frames, _SAMPLE_BYTES * length + _WINDOW_OVERHEAD_BYTES))
            for row in range(0, rows, self._second_rows):
                second = Run(index, row, min(self._second_rows, rows - row))
                parts += ["<|audio_start|>", second, "<|audio_end|>"]
        return Layout(parts, pieces)

    def windows(self, samples: Floats) -> Iterator[tuple[bytes, Samples]]:
        for start in self._starts(len(samples)):
            window = Samples(samples[start : start + self._window].tobytes())
            digest = hashlib.sha256(self._settings)
            digest.update(window.data)
            yield digest.digest(), window

    def _starts(self, samples: int) -> range:
        """A last window that would make no token is left out."""
        return range(0, samples - self._too_short, self._window)
