"""Peak memory without sampling, which would disturb the timings. Only Linux reports it."""

import re
from collections.abc import Sequence
from pathlib import Path

import psutil


def megabytes(processes: Sequence[psutil.Process]) -> float:
    total: int = sum(each.memory_full_info().pss for each in processes)
    return total / 10**6


def peak_megabytes(processes: Sequence[psutil.Process]) -> float:
    """The summed PSS, plus how far each process has fallen from its highest RSS.

    It is an upper bound, since two processes may peak at different moments.
    """
    fallen = sum(_status(each, "VmHWM") - _status(each, "VmRSS") for each in processes)
    return megabytes(processes) + fallen / 10**6


def forget_peaks(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def _status(process: psutil.Process, key: str) -> int:
    found = re.search(rf"{key}:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    assert found
    return int(found[1]) * 1024
