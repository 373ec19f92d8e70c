"""Decoding at 4k with the KV cache in 8 bits, against 16."""

from dataclasses import replace

from benchmarks.memory import peak_megabytes
from benchmarks.results import Duel, KvCache
from benchmarks.server import warmed_up
from benchmarks.sitting import Sitting
from benchmarks.workloads import WORKLOADS


def measure(sitting: Sitting) -> None:
    workload = replace(WORKLOADS["decode-4k"], one_prompt=True)
    eight, sixteen = (
        sitting.skerry.engine("text", "--no-speculate", "--kv-cache", bits)
        for bits in ("8bit", "16bit")
    )
    with (
        warmed_up(replace(eight, name="8 bits"), workload) as narrow,
        warmed_up(replace(sixteen, name="16 bits"), workload) as usual,
    ):
        seconds = Duel(*sitting.take_turns([narrow, usual], workload))
        megabytes = peak_megabytes(narrow.processes()), peak_megabytes(usual.processes())
    sitting.results.kv_cache = KvCache(seconds, megabytes)
