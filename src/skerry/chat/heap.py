"""Freed memory that the C allocator would otherwise keep."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def trim_heap() -> None:
    """Gives back the pages between live blocks, such as those of a tokenizer's many small ones."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
