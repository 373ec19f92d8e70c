"""Races Skerry against llama.cpp's server, on the same files, over HTTP and in turns."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.engines import LlamaCpp, Skerry
from benchmarks.llama_flags import best_flags
from benchmarks.memory import peak_megabytes
from benchmarks.peaks import Peaks, peak_meter
from benchmarks.results import Duel, Heat, Race
from benchmarks.server import Server, warmed_up
from benchmarks.sitting import Sitting, note, timed
from benchmarks.work import Work
from benchmarks.workloads import Workload


def measure(sitting: Sitting, name: str, binaries: Path, isa: str) -> None:
    skerry = replace(sitting.skerry, isa=isa)
    llama = LlamaCpp(binaries, skerry.ggufs, skerry.threads)
    results = sitting.results
    flags = results.llama_flags.setdefault(name, {})
    if name not in results.races or results.races[name].isa != isa:
        results.races[name] = Race(isa)
    with peak_meter(isa, skerry.threads) as meter:
        for workload in sitting.workloads():
            if workload.name not in flags:
                flags[workload.name] = shlex.join(best_flags(llama, workload))
                sitting.save()
            heat = _heat(sitting, workload, skerry, llama, flags[workload.name], meter)
            share = heat.share(heat.seconds.ours)
            note(f"{workload.name}: {heat.seconds.ratio:.2f}x, {share:.0%} of the limit")
            results.races[name].heats[workload.name] = heat
            sitting.save()


def _heat(
    sitting: Sitting,
    workload: Workload,
    skerry: Skerry,
    llama: LlamaCpp,
    flags: str,
    meter: Callable[[], Peaks],
) -> Heat:
    seconds: list[list[float]] = [[], []]
    megabytes, peaks = {}, []
    # Fresh servers, so that their memory is this workload's alone.
    with (
        warmed_up(skerry.engine(workload.model, "--no-speculate"), workload) as ours,
        warmed_up(llama.engine(workload, shlex.split(flags)), workload) as theirs,
    ):
        _check_libraries(theirs, llama.binaries)
        for seed, side in sitting.turns(2):
            server = (ours, theirs)[side]
            seconds[side].append(timed(server, workload, seed))
            if server is ours:
                peaks.append(meter())
            if seed == 1:
                megabytes[side] = peak_megabytes(server.processes())
    work = Work(skerry.ggufs, workload)
    least = [work.least_seconds(each) for each in peaks]
    bound_by = work.bound_by(peaks[-1])
    return Heat(Duel(*seconds), least, peaks, bound_by, megabytes[0], megabytes[1], flags)


def _check_libraries(server: Server, binaries: Path) -> None:
    """With two builds on one machine, a server could be running the other's kernels."""
    for mapping in server.processes()[0].memory_maps():
        path = Path(mapping.path)
        if path.name.startswith("libggml-cpu") and path.parent != binaries:
            raise SystemExit(f"the llama-server in {binaries} has loaded {path}")
