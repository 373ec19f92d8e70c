"""Run by test_audio_costs.py, in a process of its own. Prints each peak and its estimate."""

import json
import re
import sys
from pathlib import Path

from skerry import system
from skerry.media.audio import (
    LIBRARY_BYTES,
    count_samples,
    decode_audio,
    decoding_bytes,
    reading_bytes,
)


def status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def resident():
    system.trim_heap()  # or the work would fill freed memory unseen
    return status("VmRSS")


def growth(work, *arguments):
    before = resident()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    work(*arguments)
    return status("VmHWM") - before


def main(folder):
    system.return_freed_memory()
    before = resident()
    for data in map(Path.read_bytes, (folder / "warm").iterdir()):
        decode_audio(data, count_samples(data))
    results = {"library": (resident() - before, LIBRARY_BYTES)}
    for path in folder.glob("*.*"):
        data = path.read_bytes()
        count = count_samples(data)
        results[f"count {path.name}"] = growth(count_samples, data), reading_bytes(data)
        peak = growth(decode_audio, data, count)
        results[f"decode {path.name}"] = peak, decoding_bytes(data, count)
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
