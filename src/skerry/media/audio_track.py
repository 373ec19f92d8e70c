"""A file's sound track, read by FFmpeg. Only this module imports av."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from skerry.errors import RequestError
from skerry.media import audio_limits as limits
from skerry.media.audio_formats import AudioFormat, audio_start
from skerry.media.mp4_index import claimed_packets

Block = NDArray[np.float32]

# No other decoder may open. FFmpeg would otherwise decode cover art and video to learn their size.
_DECODERS = (
    *("mp3float", "mp2", "flac", "vorbis", "opus", "aac", "alac", "ac3", "eac3"),
    *("adpcm_ms", "adpcm_ima_wav", "gsm_ms", "amrnb", "amrwb"),
    *sorted(name for name in av.codecs_available if name.startswith("pcm_")),
)
_DECODER_OPTIONS = {"max_samples": str(limits.MAX_FRAME_VALUES), "threads": "1"}
_DEMUXER_OPTIONS = {
    "codec_whitelist": ",".join(_DECODERS),
    "protocol_whitelist": "none",  # so that no file or URL that the bytes name can be opened
    "max_streams": str(limits.MAX_TRACKS),
    "probesize": "500000",
    "fflags": "-genpts",  # which would queue packets
}
# Flat to 7.2 kHz and silent from 8. FFmpeg's own filter lets 8 to 9 kHz fold back.
_RESAMPLER_OPTIONS = {"filter_size": "128", "cutoff": "0.95", "phase_shift": "8"}
_GROUP_SAMPLES = 16_384
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class _MeteredFile:
    """Seems to end once too much is read in one go, since FFmpeg holds all of that at once."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0
        self._left = limits.MAX_PART_BYTES

    def read(self, size: int) -> bytes:
        block = self._data[self._position : self._position + size]
        self._position += len(block)
        self._left -= len(block)
        return bytes(block) if self._left >= 0 else b""

    def seek(self, offset: int, whence: int) -> int:
        origin = {os.SEEK_CUR: self._position, os.SEEK_END: len(self._data)}.get(whence, 0)
        if origin + offset < 0:
            return -1
        self._position = origin + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def end_part(self) -> None:
        if self._left < 0:
            raise RequestError(
                "its tags, cover art or one of its packets take more than the limit of "
                f"{limits.MAX_PART_BYTES // 10**6} MB"
            )
        self._left = limits.MAX_PART_BYTES


class Track:
    """Can be read once, in one of three ways."""

    def __init__(self, container: InputContainer, file: _MeteredFile) -> None:
        self._container = container
        self._file = file
        self._stream = _choose_stream(container)
        self._stream.codec_context.options = dict(_DECODER_OPTIONS)

    def running_times(self) -> Iterator[float]:
        """The seconds so far after each packet, going by what they declare. Decodes nothing."""
        tick = float(self._stream.time_base or 0)
        declared = (tick * (packet.duration or 0) for packet in self._packets())
        # A packet before a pause declares the pause too, and a short Ogg's last one, many hours.
        return itertools.accumulate(min(seconds, 1.0) for seconds in declared)

    def frames(self) -> Iterator[av.AudioFrame]:
        """Passes over the odd bad packet as a player does: a cut end, or tags between two MP3s."""
        good = bad = 0
        for packet in self._packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                bad += 1
                continue
            for frame in frames:
                limits.check_rate(frame.rate)
                good += 1
                yield frame
        if bad > (2 + good // 100 if good else 0):
            raise ValueError(f"{bad} of its {good + bad} packets can't be decoded")

    def mono_blocks(self, rate: int) -> Iterator[Block]:
        # Files that were joined end to end can change rate part-way.
        for source_rate, frames in itertools.groupby(self.frames(), lambda frame: frame.rate):
            blocks = map(_mean_of_channels, frames)
            yield from blocks if source_rate == rate else _resampled(blocks, source_rate, rate)

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        """The last is empty, which drains the decoder."""
        for count, packet in enumerate(self._container.demux()):
            self._file.end_part()
            limits.check_packets(count)
            if packet.size and packet.stream_index == self._stream.index:
                yield packet
        yield av.Packet()


@contextmanager
def open_track(data: bytes, file_format: AudioFormat) -> Iterator[Track]:
    start = audio_start(data)
    if file_format.name == "M4A":
        packets = claimed_packets(data, start, limits.MAX_PACKETS)
        if packets is None or packets > len(data):
            raise ValueError("its index lists more packets than it can hold")
        limits.check_packets(packets)
    file = _MeteredFile(memoryview(data)[start:])
    try:
        # Naming the demuxer keeps FFmpeg from guessing, and so from ever reading a playlist.
        container = av.open(
            file,
            "r",
            file_format.demuxer,
            options=_DECODER_OPTIONS,
            container_options=_DEMUXER_OPTIONS,
            metadata_encoding="ascii",  # tags are not used, and take least room so
            metadata_errors="ignore",
        )
    finally:
        file.end_part()
    with container:
        yield Track(container, file)


def _choose_stream(container: InputContainer) -> av.AudioStream:
    streams = container.streams.audio
    if not streams:
        raise RequestError("it has no sound track")
    codecs = [each.codec_context.name if each.codec_context else "unknown" for each in streams]
    readable = [each for each, codec in zip(streams, codecs, strict=True) if codec in _DECODERS]
    if not readable:
        raise RequestError(f"its codec ({codecs[0]}) is not supported")
    return next((each for each in readable if each.disposition & Disposition.default), readable[0])


def _mean_of_channels(frame: av.AudioFrame) -> Block:
    """FFmpeg's own downmix weights channels by their position, and drops some."""
    first, *others = _channels(frame)
    kind = first.dtype.kind
    full_scale = 1.0 if kind == "f" else 2.0 ** (8 * first.itemsize - 1)
    with np.errstate(all="ignore"):  # the caller refuses what is not finite
        mean: Block = first.astype(np.float32)
        for channel in others:
            mean += channel
        mean /= (1 + len(others)) * full_scale
    if kind == "u":
        mean -= 1
    return mean


def _channels(frame: av.AudioFrame) -> list[NDArray[Any]]:
    kind, count = _SAMPLE_TYPES[frame.format.packed.name], frame.layout.nb_channels
    planes: Sequence[Any] = frame.planes  # buffers, which their stubs don't say
    if frame.format.is_planar:
        return [np.frombuffer(plane, kind, frame.samples) for plane in planes]
    values = np.frombuffer(planes[0], kind, frame.samples * count)
    return [values[channel::count] for channel in range(count)]


def _resampled(blocks: Iterable[Block], source_rate: int, rate: int) -> Iterator[Block]:
    resampler = av.AudioResampler("flt", "mono", rate, options=_RESAMPLER_OPTIONS, threads=1)

    def convert(frame: av.AudioFrame | None) -> Iterator[Block]:
        return (_channels(result)[0] for result in resampler.resample(frame))

    for group in _regrouped(blocks, _GROUP_SAMPLES):
        frame = av.AudioFrame.from_ndarray(group[None], "flt", "mono")
        frame.rate = source_rate
        yield from convert(frame)
    yield from convert(None)


def _regrouped(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """A frame may last a millisecond, which is slow, or minutes, which swell when resampled."""
    group, filled = np.empty(size, np.float32), 0
    for block in blocks:
        while len(block):
            taken, block = block[: size - filled], block[size - filled :]
            group[filled : filled + len(taken)] = taken
            filled = (filled + len(taken)) % size
            if not filled:
                yield group
    if filled:
        yield group[:filled]
