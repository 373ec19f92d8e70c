"""From starting a server to its first token, and the CPU time that it takes while idle."""

import time
from pathlib import Path

from benchmarks.engines import Engine, LlamaCpp
from benchmarks.models import TEXT_ON_THE_HUB
from benchmarks.results import Start
from benchmarks.server import Server, cpu_seconds
from benchmarks.sitting import Sitting, note
from benchmarks.workloads import Workload

_FIRST_TOKEN = Workload("start", "text", "answer", prompt_tokens=32, new_tokens=1)
_SETTLING_SECONDS = 1.0
_IDLE_SECONDS = 5.0


def measure(sitting: Sitting, llama_binaries: Path | None) -> None:
    skerry = sitting.skerry
    engines = {
        "Skerry, GGUF file": skerry.engine("text"),
        "Skerry, Hub name": skerry.serving(TEXT_ON_THE_HUB),
    }
    if llama_binaries:
        llama = LlamaCpp(llama_binaries, skerry.ggufs, skerry.threads)
        engines["llama.cpp, GGUF file"] = llama.engine(_FIRST_TOKEN, [])

    # This start also downloads the model and fills the bytecode caches, if they are missing.
    idle = _idle_cpu_seconds(engines["Skerry, Hub name"])
    note(f"idle: {idle:.2f} s of CPU time in {_IDLE_SECONDS:g} s")
    names = list(engines)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for _, side in sitting.turns(len(names)):
        name = names[side]
        seconds[name].append(_to_first_token(engines[name]))
        note(f"start: {name}: {seconds[name][-1]:.2f} s")
    sitting.results.start = Start(seconds, _IDLE_SECONDS, idle)


def _to_first_token(engine: Engine) -> float:
    bodies = _FIRST_TOKEN.bodies(seed=0)
    began = time.perf_counter()
    with Server(engine) as server:
        server.wait_until_ready()
        (stream,) = server.start_all(_FIRST_TOKEN.route, bodies)
        return stream.answer().finished - began


def _idle_cpu_seconds(engine: Engine) -> float:
    with Server(engine) as server:
        server.wait_until_ready()
        server.run(_FIRST_TOKEN, seed=0)
        with server.turn():
            time.sleep(_SETTLING_SECONDS)
            before = sum(map(cpu_seconds, server.processes()))
            time.sleep(_IDLE_SECONDS)
            return sum(map(cpu_seconds, server.processes())) - before
