"""An engine's peak memory, from a run of its own: sampling it would disturb the timings."""

import psutil

from benchmarks.engines import Engine
from benchmarks.pss import PeakWatch
from benchmarks.server import Server
from benchmarks.workloads import Workload


def peak_megabytes(engine: Engine, workload: Workload) -> float | None:
    """The summed PSS of its processes, from start to answer. Only Linux reports PSS."""
    if not psutil.LINUX:
        return None
    with Server(engine) as server, PeakWatch(server.processes) as watch:
        server.wait_until_ready()
        server.run(workload, seed=0)
    return watch.peak
