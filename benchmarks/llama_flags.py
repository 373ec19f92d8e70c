"""llama.cpp's best flags for a workload, from trials on a shortened form of it."""

import shlex
from dataclasses import replace
from functools import cache

from benchmarks.engines import Flags, LlamaCpp
from benchmarks.server import warmed_up
from benchmarks.sitting import note, timed
from benchmarks.workloads import STRIP, Workload

_TRIAL_SECONDS = 1.5  # a shorter trial is repeated, and its best time counts


def best_flags(llama: LlamaCpp, workload: Workload) -> Flags:
    """Settles one setting at a time."""
    trial = replace(workload, new_tokens=max(1, workload.new_tokens // 4))
    if workload.photos:
        trial = trial.with_photos(STRIP)

    @cache
    def seconds(*flags: str) -> float:
        note(f"{workload.name}: trying {shlex.join(flags)}")
        times: list[float] = []
        with warmed_up(llama.engine(workload, list(flags)), trial) as server:
            # A long prompt is not timed, but must be read again for each try.
            while not times or (sum(times) < _TRIAL_SECONDS and trial.prompt_tokens <= 512):
                times.append(timed(server, trial, seed=len(times)))
        return min(times)

    settings = _alternatives(workload)
    chosen = [alternatives[0] for alternatives in settings]
    for index, alternatives in enumerate(settings):
        candidates = [[*chosen[:index], flags, *chosen[index + 1 :]] for flags in alternatives]
        chosen = min(candidates, key=lambda candidate: seconds(*_joined(candidate)))
    return _joined(chosen)


def _alternatives(workload: Workload) -> list[list[Flags]]:
    """For each setting that affects its speed, the flags to choose between."""
    attention = [["-fa", "on"], ["-fa", "off"]]
    if workload.photos:
        return [[["--mmproj", f"mmproj-{t}.gguf"] for t in ("f16", "bf16", "q8_0")], attention]
    settings: list[list[Flags]] = [[[], ["--no-repack"]], attention]
    if workload.timed == "prefill":
        settings.append([[], ["-ub", "128"]])  # by default, the whole prompt is one batch
    return settings


def _joined(groups: list[Flags]) -> Flags:
    return [flag for group in groups for flag in group]
