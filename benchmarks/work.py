"""The arithmetic and the bytes that no correct engine can avoid, and so its least time."""

import math
from dataclasses import dataclass
from pathlib import Path

from benchmarks.models import FILES, PROJECTOR, open_checkpoint
from benchmarks.peaks import Peaks
from benchmarks.workloads import Workload
from skerry.checkpoints.families.idefics3 import Idefics3Vision
from skerry.checkpoints.gguf.header import read_gguf

_CACHE_BYTES = 2  # of a key's or a value's element


@dataclass(frozen=True)
class Pass:
    """One trip through a network's weights, whose arithmetic and reading can overlap."""

    weight_operations: float
    attention_operations: float
    bytes: float
    narrow: bool = False  # the weights have fewer than 8 bits

    def arithmetic_seconds(self, peaks: Peaks) -> float:
        weights = peaks.narrow_operations if self.narrow else peaks.operations
        # Attention runs in 16 bits, at half the rate.
        return self.weight_operations / weights + 2 * self.attention_operations / peaks.operations

    def reading_seconds(self, peaks: Peaks) -> float:
        return self.bytes / peaks.bytes


class Work:
    """Of the part of a workload that is timed."""

    def __init__(self, ggufs: Path, workload: Workload) -> None:
        self._ggufs, self._workload = ggufs, workload
        self._config = open_checkpoint(ggufs, workload.model).config
        tensors = read_gguf(ggufs / FILES[workload.model]).tensors
        # A few rows of the embeddings are looked up, unless they are also the head.
        unread = "token_embd.weight" if "output.weight" in tensors else None
        self._weight_bytes = sum(each.nbytes for name, each in tensors.items() if name != unread)

        prompt = workload.prompt_tokens
        self._passes = [self._decoder(prompt + made, 1) for made in range(workload.new_tokens - 1)]
        if workload.timed != "decode":
            self._passes.append(self._decoder(0, prompt))
        if tiles := sum(photo.tiles for photo in workload.photos):
            self._passes += [self._tile()] * tiles

    @property
    def operations(self) -> float:
        return sum(each.weight_operations + each.attention_operations for each in self._passes)

    def least_seconds(self, peaks: Peaks) -> float:
        return sum(
            max(each.arithmetic_seconds(peaks), each.reading_seconds(peaks))
            for each in self._passes
        )

    def bound_by(self, peaks: Peaks) -> str:
        arithmetic = sum(each.arithmetic_seconds(peaks) for each in self._passes)
        reading = sum(each.reading_seconds(peaks) for each in self._passes)
        return "arithmetic" if arithmetic > reading else "memory"

    def _decoder(self, earlier: int, rows: int) -> Pass:
        """Every stream reads `rows` tokens after `earlier` ones, and samples from the last."""
        config, streams = self._config.decoder, self._workload.streams
        layers = len(config.windows)
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
        to_cache = 2 * keys * config.width
        the_rest = (2 * queries + 3 * config.mlp_width) * config.width
        # In the last layer, the other rows only leave their keys and values.
        weights = layers * rows * to_cache + ((layers - 1) * rows + 1) * the_rest
        weights += config.vocab_size * config.width
        pairs = (layers - 1) * (rows * earlier + rows * (rows + 1) // 2) + earlier + rows
        return Pass(
            weight_operations=2 * weights * streams,
            attention_operations=4 * pairs * queries * streams,
            bytes=self._weight_bytes + streams * layers * earlier * 2 * keys * _CACHE_BYTES,
            narrow=self._workload.model == "wide",
        )

    def _tile(self) -> Pass:
        vision = self._config.vision
        assert isinstance(vision, Idefics3Vision)
        matrices = {
            name: math.prod(tensor.shape)
            for name, tensor in read_gguf(self._ggufs / PROJECTOR).tensors.items()
            if len(tensor.shape) > 1 and "position" not in name
        }
        weights = sum(
            size * (vision.tile_tokens if name.startswith("mm.") else vision.tile_patches)
            for name, size in matrices.items()
        )
        pairs = vision.tower.layers * vision.tile_patches**2
        return Pass(2 * weights, 4 * pairs * vision.tower.width, bytes=sum(matrices.values()))
