"""The estimates of memory for audio, against what the real code takes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from skerry.media.audio import MAX_SECONDS
from support.pictures import saved
from support.sounds import KINDS, recorded, silence, voice, wav, with_cover, with_video

SHORT = np.stack([voice(0.2, 48_000)] * 2, axis=1)


def hard_files():
    # Its pixels would take 36 MB, if anything decoded them.
    cover = saved(Image.new("L", (6000, 6000)), "PNG", compress_level=1)

    def lyrics(out):
        out.metadata["comment"] = "🎵" + "la " * 1_000_000

    for kind in ("mp3", "flac", "m4a"):
        yield f"pixels.{kind}", recorded(SHORT, 48_000, kind, prepare=with_cover(cover))
        large = with_cover(cover + bytes(15_000_000))
        yield f"cover.{kind}", recorded(SHORT, 48_000, kind, prepare=large)
    for kind in ("wav", "flac", "opus", "m4a", "webm"):
        yield f"lyrics.{kind}", recorded(SHORT, 48_000, kind, prepare=lyrics)
    yield "video.mp4", recorded(SHORT, 48_000, "m4a", prepare=with_video("libx264"))
    yield "fast.wav", wav(voice(0.2, 767_999), 767_999)
    yield "slow.wav", wav(voice(200, 1000, pitch=10), 1000)
    yield "channels.wav", wav(np.zeros((48_000, 64), np.int16), 48_000)
    yield "surround.flac", recorded(np.zeros((100_000, 8)), 655_350, "flac")


def above_estimate(folder, files):
    (folder / "warm").mkdir()
    for kind in KINDS:
        (folder / "warm" / kind).write_bytes(recorded(SHORT, 48_000, kind))
    for name, data in files:
        (folder / name).write_bytes(data)
    command = [sys.executable, Path(__file__).with_name("audio_peaks.py"), folder]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {case: figures for case, figures in results.items() if figures[0] > figures[1]}


if sys.platform == "linux":  # only there can a process reset its peak

    def test_no_clip_takes_more_than_its_estimate(tmp_path):
        assert not above_estimate(tmp_path, hard_files())

    @pytest.mark.verify
    def test_nor_do_the_longest(tmp_path):
        kinds = ("mp3", "m4a", "opus", "webm")
        files = ((f"long.{kind}", silence(MAX_SECONDS, kind)) for kind in kinds)
        assert not above_estimate(tmp_path, files)
