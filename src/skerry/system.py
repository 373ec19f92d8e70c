"""Every call that is particular to an operating system."""

import contextlib
import ctypes
import math
import mmap
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

HUGE_PAGE = 2 * 2**20
RELEASE_IS_IMMEDIATE = sys.platform == "linux"  # elsewhere `release` is at most a hint

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Physical cores that this process may run on, within its cgroup's quota."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform != "darwin":
        cores = min(cores, len(psutil.Process().cpu_affinity()))
    for folder in _cgroup_folders("cpu"):
        match _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]:
            case [quota, period] if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return max(cores, 1)


def free_memory() -> int:
    """Bytes that this process could still take, within its cgroup's limit. File cache is free."""
    free = psutil.virtual_memory().available
    for folder in _cgroup_folders("memory"):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        used = _words(folder / "memory.current") or _words(folder / "memory.usage_in_bytes")
        if limit and limit[0].isdigit() and used:
            words = _words(folder / "memory.stat")
            stat = dict(zip(words[::2], words[1::2], strict=True))
            file_cache = sum(
                int(stat.get(f"total_{name}", stat.get(name, 0)))
                for name in ("active_file", "inactive_file")
            )
            free = min(free, int(limit[0]) - int(used[0]) + file_cache)
    return max(free, 0)


def resident_memory() -> int:
    return psutil.Process().memory_info().rss


def private_memory() -> int:
    """Resident memory, less the libraries that this process shares with others."""
    return psutil.Process().memory_full_info().uss


def return_freed_memory() -> None:
    """Left alone, glibc keeps freed blocks of up to 32 MB, in a separate heap for each thread."""
    if _GLIBC:
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8  # from malloc.h
        _GLIBC.mallopt(mmap_threshold, 2**19)
        _GLIBC.mallopt(trim_threshold, 2**20)
        _GLIBC.mallopt(arena_max, 2)


def trim_heap() -> None:
    """Gives back the pages between live blocks, such as those of a tokenizer's many small ones."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def die_with_parent() -> None:
    """A closed pipe is not enough for a process that is stopped or stuck."""
    if sys.platform == "linux":
        set_parent_death_signal = 1  # from linux/prctl.h
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def was_killed(status: int) -> bool:
    """Whether a process ended as it does when the system is out of memory."""
    return sys.platform != "win32" and status == -signal.SIGKILL


def own_process_group() -> dict[str, Any]:
    """Popen arguments that keep the terminal's Ctrl-C from a child: its parent decides."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def reserve(size: int, *, huge_pages: bool = False) -> mmap.mmap:
    """Zeros that take no memory until they are written."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a kernel built without huge pages
            memory.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
    return memory


def release(memory: mmap.mmap, start: int, size: int) -> None:
    """Give back the whole pages of a part of reserved memory. Their contents are lost."""
    first = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE
    end = (start + size) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform != "win32" and end > first:
        memory.madvise(mmap.MADV_DONTNEED, first, end - first)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, whose limits bind it too."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2, or version 1
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield _CGROUP_ROOT / controllers / folder


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _words(path: Path) -> list[str]:
    return _read(path).split()
