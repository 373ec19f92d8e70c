"""An engine's peak memory, from a run of its own: sampling it would disturb the timings."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks.engines import Engine
from benchmarks.server import Server
from benchmarks.workloads import Workload

_INTERVAL_SECONDS = 0.01


def peak_megabytes(engine: Engine, workload: Workload) -> float | None:
    """The summed PSS of its processes, from start to answer. Only Linux reports PSS."""
    if not psutil.LINUX:
        return None
    done = threading.Event()
    with Server(engine) as server, ThreadPoolExecutor(1) as sampler:
        peak = sampler.submit(_watch, server, done)
        try:
            server.wait_until_ready()
            server.run(workload, seed=0)
        finally:
            done.set()
        return peak.result() / 10**6


def _watch(server: Server, done: threading.Event) -> int:
    peak = 0
    while not done.wait(_INTERVAL_SECONDS):
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_full_info().pss for each in server.processes()))
    return peak
