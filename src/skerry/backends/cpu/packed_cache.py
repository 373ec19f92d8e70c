"""Matrices that were slow to pack, kept on disk for the next start. Any of it may be deleted."""

import hashlib
import logging
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from skerry.errors import ModelError
from skerry.options import parse_size

VERSION = 1  # of the files, the kernels' layouts and their rounding

_DEFAULT_CAPACITY = 20 * 10**9
_DISK_RESERVE = 2 * 10**9
_CHECKSUM_BYTES = 8
_OWN_FILE = re.compile(r"v[0-9]+-[0-9a-f]{64}(\.[0-9]+)?")

_log = logging.getLogger("skerry")


class PackedCache:
    """A file is a matrix's bytes, then their checksum. Its name is its key's digest."""

    def __init__(self, folder: Path, capacity: int) -> None:
        self._folder = folder
        self._capacity = capacity
        self._writable = capacity > 0
        self._in_use: set[Path] = set()
        self._sizes: dict[Path, int] | None = None  # the longest unused first

    @classmethod
    def from_environment(cls) -> "PackedCache":
        folder = os.environ.get("SKERRY_CACHE_DIR") or platformdirs.user_cache_dir("skerry", False)
        size = os.environ.get("SKERRY_CACHE_SIZE", "").strip()
        try:
            capacity = 0 if size == "0" else parse_size(size) if size else _DEFAULT_CAPACITY
        except ModelError as error:
            raise ModelError(f"SKERRY_CACHE_SIZE can't be used: {error}") from None
        return cls(Path(os.path.expanduser(folder), "packed"), capacity)  # noqa: PTH111

    def read(self, key: str, storage: NDArray[np.uint8]) -> bool:
        """Fills the storage, which is all zeros, or leaves it so."""
        if not self._capacity:
            return False
        path = self._path(key)
        self._in_use.add(path)
        opened = False
        with suppress(OSError), path.open("rb") as file:
            opened = True
            with suppress(OSError):  # a read-only cache is still of use
                os.utime(path, (time.time(),) * 2)
            file.readinto(storage.data)
            if file.read(_CHECKSUM_BYTES + 1) == _checksum(storage):
                return True
        if opened:
            storage[:] = 0
        return False

    def write(self, key: str, storage: NDArray[np.uint8]) -> None:
        if not self._writable:
            return
        path = self._path(key)
        partial = path.with_suffix(f".{os.getpid()}")
        try:
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if self._make_room(path, len(storage) + _CHECKSUM_BYTES):
                with partial.open("wb") as file:
                    file.write(storage.data)
                    file.write(_checksum(storage))
                partial.replace(path)
        except OSError as error:
            _log.warning("converted weights can't be kept in %s: %s", self._folder, error.strerror)
            self._writable = False
            with suppress(OSError):
                partial.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"v{VERSION}-{hashlib.sha256(os.fsencode(key)).hexdigest()}"

    def _make_room(self, path: Path, size: int) -> bool:
        """Never at the cost of the model being loaded: one that is too large keeps its start."""
        if self._sizes is None:
            self._sizes = self._list()
        sizes = self._sizes
        sizes.pop(path, None)
        held = sum(sizes.values())
        spare = shutil.disk_usage(self._folder).free - _DISK_RESERVE
        excess = size - min(self._capacity - held, spare)
        unused = [each for each in sizes if each not in self._in_use]
        if excess > sum(sizes[each] for each in unused):
            return False
        for each in unused:
            if excess <= 0:
                break
            each.unlink(missing_ok=True)
            excess -= sizes.pop(each)
        sizes[path] = size
        return True

    def _list(self) -> dict[Path, int]:
        files = {}
        for path in self._folder.iterdir():
            if _OWN_FILE.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another worker may be evicting too
                    files[path] = path.stat()
        return {
            path: files[path].st_size for path in sorted(files, key=lambda p: files[p].st_mtime)
        }


def _checksum(storage: NDArray[np.uint8]) -> bytes:
    """Inverted, since a crash can leave a file of zeros."""
    return np.uint64(~storage.view(np.uint64).sum(dtype=np.uint64)).tobytes()
