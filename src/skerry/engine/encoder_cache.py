"""Which encoder outputs are kept. The runner holds the outputs themselves."""

from collections import OrderedDict

from skerry.request import Span


class EncoderCache:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity  # in positions
        self._lengths: OrderedDict[bytes, int] = OrderedDict()  # the longest unused first
        self.size = 0

    def __contains__(self, span: Span) -> bool:
        return span.digest in self._lengths

    def use(self, span: Span) -> None:
        if span not in self:
            self._lengths[span.digest] = rows = span.output_rows or span.length
            self.size += rows
        self._lengths.move_to_end(span.digest)

    def drop(self, span: Span) -> None:
        self.size -= self._lengths.pop(span.digest)

    def trim(self, in_use: set[bytes]) -> list[bytes]:
        """Evicts outputs until the rest fit, and returns their digests."""
        evicted = []
        for digest, length in self._lengths.items():
            if self.size <= self._capacity:
                break
            if digest not in in_use:
                self.size -= length
                evicted.append(digest)
        for digest in evicted:
            del self._lengths[digest]
        return evicted
