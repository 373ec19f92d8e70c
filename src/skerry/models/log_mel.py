"""Whisper's input: the log of each 10 ms of sound's power, in bands on the mel scale."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from skerry.backends.ops import Floats
from skerry.request import SAMPLE_RATE

HOP = 160  # samples from one frame to the next
_FRAME = 400
_BLOCK_FRAMES = 256
_SILENCE = 1e-10
_DECADES = 8  # kept, below the loudest

# Slaney's mel scale is linear up to a knee, and logarithmic above it.
_KNEE_HERTZ, _KNEE_MELS = 1000, 15
_LOG_STEP = np.log(6.4) / 27


def frame_count(samples: int) -> int:
    return -(-samples // HOP)


def log_mel(samples: Floats, bins: int, window: int) -> Floats:
    """A row for each frame of the samples, which are first padded to `window` with silence."""
    count = frame_count(len(samples))
    # Two more frames reach back into the samples, and may hold the loudest value.
    touched = min(count + 2, window // HOP)
    padded = np.pad(np.pad(samples, (0, window - len(samples))), _FRAME // 2, "reflect")
    frames = sliding_window_view(padded, _FRAME)[::HOP][:touched]
    hann, filters = np.hanning(_FRAME + 1)[:-1], _filters(bins)
    power = np.empty((touched, bins))
    for start in range(0, touched, _BLOCK_FRAMES):
        block = slice(start, start + _BLOCK_FRAMES)
        spectrum = np.fft.rfft(frames[block] * hann)
        # Not `@`, whose last bits depend on how many threads BLAS takes.
        power[block] = np.einsum("tf,bf->tb", spectrum.real**2 + spectrum.imag**2, filters)
    levels = np.log10(np.maximum(power, _SILENCE))
    scaled: Floats = (np.maximum(levels[:count], levels.max() - _DECADES) / 4 + 1).astype("f4")
    return scaled


def _filters(bins: int) -> NDArray[np.float64]:
    """Triangles of equal area, each from the peak before its own to the one after."""
    top = _KNEE_MELS + np.log(SAMPLE_RATE / 2 / _KNEE_HERTZ) / _LOG_STEP
    mels = np.linspace(0, top, bins + 2)
    above_knee = np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above_knee)
    hertz = np.fft.rfftfreq(_FRAME, 1 / SAMPLE_RATE)
    return np.stack(
        [
            np.interp(hertz, (low, peak, high), (0, 2 / (high - low), 0))
            for low, peak, high in sliding_window_view(corners, 3)
        ]
    )
