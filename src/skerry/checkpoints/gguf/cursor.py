"""GGUF's encoding of values. No length is believed until the bytes are known to be there."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import Any

STRING, ARRAY = 8, 9
MAX_HEADER_BYTES = 100_000_000  # the largest vocabularies take a sixth of this

_MAX_ITEMS = 4_000_000  # in one array: a byte in the file can take dozens in memory
_MAX_NESTING = 8
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}  # as `struct` spells them
_LENGTH = struct.Struct("<Q")
_FEWEST_BYTES = {STRING: 8, ARRAY: 12} | {
    kind: struct.calcsize(f"<{code}") for kind, code in _NUMBERS.items()
}


class DamagedError(Exception):
    """Says what is wrong, for a caller who knows which file it is."""


class Cursor:
    def __init__(self, data: bytes | mmap) -> None:
        self._data = data
        self._end = min(len(data), MAX_HEADER_BYTES)
        self.offset = 0

    def require(self, count: int) -> None:
        if self.offset + count > MAX_HEADER_BYTES:
            raise DamagedError(f"is damaged: its header would pass {MAX_HEADER_BYTES:,} bytes")
        if self.offset + count > self._end:
            raise DamagedError("is cut short or damaged: it ends within its header")

    def advance(self, count: int) -> int:
        """Returns where the bytes that were passed over start."""
        self.require(count)
        self.offset += count
        return self.offset - count

    def numbers(self, layout: str) -> tuple[Any, ...]:
        layout = f"<{layout}"
        return struct.unpack_from(layout, self._data, self.advance(struct.calcsize(layout)))

    def string(self) -> str:
        (length,) = self.numbers("Q")
        return self._data[self.advance(length) : self.offset].decode(errors="replace")

    def array(self) -> tuple[int, int]:
        """The type and the number of the items that follow."""
        kind, count = self.numbers("IQ")
        self.require(count * _fewest_bytes(kind))
        if count > _MAX_ITEMS:
            raise DamagedError(f"is damaged: its header has a list of over {_MAX_ITEMS:,} items")
        return kind, count

    def value(self, kind: int, depth: int = 0) -> object:
        if kind == STRING:
            return self.string()
        if kind != ARRAY:
            return self.numbers(_NUMBERS[kind])[0]
        kind, count = self.array()
        if kind in _NUMBERS:
            return list(self.numbers(f"{count}{_NUMBERS[kind]}"))
        return [self.value(kind, _deeper(depth)) for _ in range(count)]

    def skip(self, kind: int, count: int = 1, depth: int = 0) -> None:
        if kind == ARRAY:
            for _ in range(count):
                self.skip(*self.array(), _deeper(depth))
        elif kind == STRING:
            self._skip_strings(count)
        else:
            self.advance(count * _fewest_bytes(kind))

    def strings(self, count: int) -> Iterator[bytes]:
        """Leaves the cursor where it was."""
        data, offset, length_at = self._data, self.offset, _LENGTH.unpack_from
        self._skip_strings(count)
        self.offset = offset
        for _ in range(count):
            start = offset + 8
            offset = start + length_at(data, offset)[0]
            yield data[start:offset]

    def _skip_strings(self, count: int) -> None:
        """Nearly all the time that a header takes is spent in this loop."""
        data, offset, last, length_at = self._data, self.offset, self._end - 8, _LENGTH.unpack_from
        for _ in range(count):
            if offset > last:
                offset += 8
                break
            offset += 8 + length_at(data, offset)[0]
        self.advance(offset - self.offset)


def _fewest_bytes(kind: int) -> int:
    if kind not in _FEWEST_BYTES:
        raise DamagedError(f"is damaged: its header has a value of unknown type {kind}")
    return _FEWEST_BYTES[kind]


def _deeper(depth: int) -> int:
    if depth >= _MAX_NESTING:
        raise DamagedError(f"is damaged: its header nests arrays more than {_MAX_NESTING} deep")
    return depth + 1
