"""Time and memory at ten times the prompt, the images and the streams."""

import statistics
from dataclasses import replace

from benchmarks import memory
from benchmarks.results import Size
from benchmarks.server import warmed_up
from benchmarks.sitting import Sitting, timed
from benchmarks.work import Work
from benchmarks.workloads import STRIP, WORKLOADS, Workload

_PREFILL, _STREAMS = WORKLOADS["prefill"], WORKLOADS["streams"]
# Ten whole photos would not fit in the image model's window.
_IMAGE = replace(WORKLOADS["image"], new_tokens=1)
_SIZES = {
    "prompt": {f"{n:,} tokens": replace(_PREFILL, prompt_tokens=n) for n in (512, 5120)},
    "images": {f"{n} of {STRIP.tiles} tiles": _IMAGE.with_photos(*[STRIP] * n) for n in (1, 10)},
    "streams": {str(n): replace(_STREAMS, streams=n) for n in (2, 20)},
}
_ENOUGH_SECONDS = 3.0  # after which a size gets no more rounds


def measure(sitting: Sitting) -> None:
    for dimension, sizes in _SIZES.items():
        small, large = (_size(sitting, label, workload) for label, workload in sizes.items())
        sitting.results.growth[dimension] = small, large
        sitting.save()


def _size(sitting: Sitting, label: str, workload: Workload) -> Size:
    engine = sitting.skerry.engine(workload.model, "--no-speculate")
    with warmed_up(engine, replace(workload, streams=1)) as server:
        processes = server.processes()
        memory.forget_peaks(processes)
        idle = memory.megabytes(processes)
        times = [timed(server, workload, seed=0)]
        megabytes = memory.peak_megabytes(processes) - idle
        while len(times) < sitting.rounds and sum(times) < _ENOUGH_SECONDS:
            times.append(timed(server, workload, seed=len(times)))
    operations = Work(sitting.skerry.ggufs, workload).operations
    return Size(label, statistics.median(times), operations, megabytes)
