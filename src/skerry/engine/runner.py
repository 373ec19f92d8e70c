"""Runs the scheduler's steps on a network."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from skerry.backends.ops import BatchLayout, Floats, Indices, Ops, Tensor
from skerry.engine.scheduler import Chunk, Limits
from skerry.models.network import Network
from skerry.request import Media


class Runner(Protocol):
    def encode(self, digest: bytes, media: Media) -> None:
        """Keep a span's encoder output until it is forgotten."""

    def run(self, chunks: list[Chunk]) -> Floats:
        """A row of logits for each chunk that samples, valid until the next call."""

    def forget(self, digests: Iterable[bytes], pages: Iterable[int]) -> None: ...


class PagedRunner:
    def __init__(self, ops: Ops, network: Network, limits: Limits, vocab_size: int) -> None:
        self._ops = ops
        self._decoder = network.decoder
        self._encoders = network.encoders
        layers = len(self._decoder.layers)
        self._cache = ops.cache(
            self._decoder.attention_shape, layers, limits.pages + limits.extra_pages
        )
        self._logits = ops.buffer(limits.sequences, vocab_size)
        self._encoded: dict[bytes, Tensor] = {}

    def encode(self, digest: bytes, media: Media) -> None:
        self._encoded[digest] = self._encoders[type(media)].encode(media)

    def run(self, chunks: list[Chunk]) -> Floats:
        ops = self._ops
        layout = self._layout(chunks)
        tokens = _joined(chunk.sequence.tokens[chunk.start : chunk.stop] for chunk in chunks)
        x = self._decoder.embed(tokens)
        for chunk, first_row in zip(chunks, layout.first_rows.tolist(), strict=False):
            self._place_media(x.hidden, chunk, first_row)
        wanted = layout.first_rows[1:][[chunk.samples for chunk in chunks]] - 1
        logits = ops.rows(self._logits, 0, len(wanted))
        self._decoder.forward(x, self._cache, ops.batch(layout), wanted, logits)
        return ops.download(logits)

    def forget(self, digests: Iterable[bytes], pages: Iterable[int]) -> None:
        for digest in digests:
            del self._encoded[digest]
        for page in pages:
            self._cache.discard(page)

    def _layout(self, chunks: list[Chunk]) -> BatchLayout:
        tables = np.zeros((len(chunks), max(len(c.sequence.pages) for c in chunks)), np.int32)
        first_rows = [0]
        slots: list[int] = []
        visible: list[int] = []
        for index, chunk in enumerate(chunks):
            tables[index, : len(chunk.sequence.pages)] = chunk.sequence.pages
            row_of_slot_zero = len(slots) - chunk.start
            slots += range(chunk.start, chunk.stop)
            visible += range(chunk.start + 1, chunk.stop + 1)
            first_rows.append(len(slots))
            for span in chunk.sequence.spans_within(chunk.start, chunk.stop):
                if span.atomic:
                    row = row_of_slot_zero + span.offset
                    visible[row : row + span.length] = [span.end] * span.length
        return BatchLayout(
            first_rows=np.array(first_rows, np.int32),
            first_slots=np.array([chunk.start for chunk in chunks], np.int32),
            page_tables=tables,
            visible=np.array(visible, np.int32),
            rotation=self._decoder.rope.rotation(np.array(slots, np.int32)),
        )

    def _place_media(self, hidden: Tensor, chunk: Chunk, first_row: int) -> None:
        ops = self._ops
        for span in chunk.sequence.spans_within(chunk.start, chunk.stop):
            start, stop = max(span.offset, chunk.start), min(span.end, chunk.stop)
            row = first_row + start - chunk.start
            source = span.first_row + start - span.offset
            ops.copy(
                ops.rows(hidden, row, row + stop - start),
                ops.rows(self._encoded[span.digest], source, source + stop - start),
            )


def _joined(runs: Iterable[Iterable[int]]) -> Indices:
    return np.array([value for run in runs for value in run], np.int32)
