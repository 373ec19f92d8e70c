"""Made-up sounds, and audio files written from them."""

from io import BytesIO

import av
import numpy as np
from scipy.io import wavfile

KINDS = {  # FFmpeg's muxer and encoder
    "wav": ("wav", "pcm_s16le"),
    "mp3": ("mp3", "libmp3lame"),
    "flac": ("flac", "flac"),
    "vorbis": ("ogg", "vorbis"),
    "opus": ("ogg", "libopus"),
    "m4a": ("mp4", "aac"),
    "alac": ("ipod", "alac"),
    "webm": ("webm", "libopus"),
}


def voice(seconds, rate=16_000, pitch=140):
    """A gliding hum in syllables, below 4 kHz. It is the same sound at every rate."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * time + 40 * np.sin(2 * np.pi * 0.7 * time)
    hum = sum(np.sin(harmonic * phase) / harmonic for harmonic in (1, 2, 3, 5, 8, 13))
    return (0.25 * hum * np.sin(2 * np.pi * 1.9 * time) ** 2).astype(np.float32)


def wav(samples, rate=16_000):
    """In the samples' own type, with a column for each channel, and not by FFmpeg."""
    file = BytesIO()
    wavfile.write(file, rate, samples)
    return file.getvalue()


class Pipe:
    """Can't seek, so a muxer never goes back to fill in the length."""

    def __init__(self, file):
        self.write = file.write


def recorded(samples, rate, kind, *, streamed=False, options=None, prepare=None):
    """`samples` are floats, with a column for each channel. `prepare` can add other tracks."""
    muxer, encoder = KINDS.get(kind, kind)
    columns = samples.reshape(len(samples), -1)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[columns.shape[1]]
    file = BytesIO()
    with av.open(Pipe(file) if streamed else file, "w", muxer, container_options=options) as out:
        stream = out.add_stream(encoder, rate, {"strict": "experimental"}, layout=layout)
        if encoder not in ("flac", "alac", "vorbis") and not encoder.startswith(("pcm", "adpcm")):
            stream.bit_rate = min(3 * rate, 128_000) * columns.shape[1]
        if prepare:
            prepare(out)
        for start in range(0, len(columns), 4096):
            values = np.ascontiguousarray(columns[start : start + 4096], np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(values, "flt", layout)
            frame.rate, frame.pts = rate, start
            out.mux(stream.encode(frame))
        out.mux(stream.encode(None))
    return file.getvalue()


def silence(seconds, kind, *, streamed=False):
    """One packet over and over, which is far quicker than encoding them all."""
    muxer, _ = KINDS[kind]
    file = BytesIO()
    with (
        av.open(BytesIO(recorded(np.zeros(48_000), 48_000, kind))) as source,
        av.open(Pipe(file) if streamed else file, "w", muxer) as out,
    ):
        stream = out.add_stream_from_template(source.streams.audio[0])
        model = list(source.demux())[3]
        for index in range(round(seconds / (model.duration * model.time_base))):
            packet = av.Packet(bytes(model))
            packet.stream, packet.time_base, packet.duration = (
                stream,
                model.time_base,
                model.duration,
            )
            packet.pts = packet.dts = index * model.duration
            out.mux(packet)
    return file.getvalue()


def with_cover(picture):
    """For `recorded`. The picture is a PNG file."""

    def prepare(out):
        stream = out.add_stream("png", width=16, height=16)
        stream.pix_fmt, stream.disposition = "rgb24", av.stream.Disposition.attached_pic
        packet = av.Packet(picture)
        packet.stream, packet.pts, packet.dts = stream, 0, 0
        out.mux(packet)

    return prepare


def with_video(encoder):
    """For `recorded`."""

    def prepare(out):
        stream = out.add_stream(encoder, 10, width=64, height=64)
        for index in range(10):
            frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 20 * index, np.uint8), "rgb24")
            out.mux(stream.encode(frame))
        out.mux(stream.encode(None))

    return prepare
