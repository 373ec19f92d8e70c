"""Races Skerry against llama.cpp's server, over HTTP and in turns."""

import argparse
import os
import shlex
import signal
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import msgspec

from benchmarks import engines
from benchmarks.engines import Engine, Flags, LlamaCpp
from benchmarks.memory import peak_megabytes
from benchmarks.report import Report, Result, Score, markdown, processor_name
from benchmarks.server import Server
from benchmarks.workloads import WORKLOADS, Workload
from skerry.system import usable_cores


def main() -> None:
    options = _parse_arguments()
    # Leave through the `with` blocks, or a suspended server would stay behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    llama = LlamaCpp(options.llama_bin.absolute(), options.gguf_dir)
    given = dict(options.llama_flags)
    report = Report(processor_name(), options.threads, os.environ.get("SKERRY_ISA"), [])
    for name in options.workloads:
        workload = WORKLOADS[name]
        flags = given[name] if name in given else _best_flags(llama, workload, options.threads)
        pair = (
            engines.skerry(workload, options.threads),
            llama.engine(workload, options.threads, flags),
        )
        ours, theirs = (
            Score.of(rounds, None if options.no_memory else peak_megabytes(engine, workload))
            for engine, rounds in zip(
                pair, _take_turns(pair, workload, options.rounds), strict=True
            )
        )
        ratio = workload.speed(ours.median) / workload.speed(theirs.median)
        report.results.append(Result(name, workload.unit, ours, theirs, ratio, shlex.join(flags)))
        if options.json:
            options.json.write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    print(markdown(report))


def _take_turns(pair: tuple[Engine, Engine], workload: Workload, rounds: int) -> list[list[float]]:
    figures: list[list[float]] = [[], []]
    with ExitStack() as stack:
        servers = []
        for engine in pair:
            server = stack.enter_context(Server(engine))
            server.wait_until_ready()
            server.run(workload, seed=0)  # the warm-up
            servers.append(server)
        for seed in range(1, rounds + 1):
            # Neither always goes first, in case the machine drifts.
            for side in (0, 1) if seed % 2 else (1, 0):
                figures[side].append(servers[side].run(workload, seed))
                _note(workload, f"{pair[side].name}, round {seed}", figures[side][-1])
    return figures


def _best_flags(llama: LlamaCpp, workload: Workload, threads: int) -> Flags:
    """Settles one setting at a time, with one trial of each alternative."""

    @cache
    def speed(*flags: str) -> float:
        with Server(llama.engine(workload, threads, list(flags))) as server:
            server.wait_until_ready()
            if workload.model == "text":  # short enough for a cold start to decide the trial
                server.run(workload, seed=0)
            figure = server.run(workload, seed=1)
        _note(workload, f"llama.cpp, trial of {shlex.join(flags)}", figure)
        return workload.speed(figure)

    settings = llama.alternatives(workload)
    chosen = [alternatives[0] for alternatives in settings]
    for index, alternatives in enumerate(settings):
        candidates = [[*chosen[:index], flags, *chosen[index + 1 :]] for flags in alternatives]
        chosen = max(candidates, key=lambda candidate: speed(*_joined(candidate)))
    return _joined(chosen)


def _joined(groups: list[Flags]) -> Flags:
    return [flag for group in groups for flag in group]


def _note(workload: Workload, run: str, figure: float) -> None:
    print(f"{workload.name}: {run}: {figure:,.2f} {workload.unit}", file=sys.stderr)


def _named_flags(text: str) -> tuple[str, Flags]:
    name, equals, flags = text.partition("=")
    if not equals or name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{text!r} does not start with a workload's name and =")
    return name, shlex.split(flags)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    add = parser.add_argument
    add("--llama-bin", type=Path, required=True, metavar="DIR", help="holds llama-server")
    add("--gguf-dir", type=Path, required=True, metavar="DIR", help="holds the converted models")
    add("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("-t", "--threads", type=int, default=usable_cores(), help="for each engine")
    add("--rounds", type=int, default=5, help="timed, after one warm-up")
    add(
        "--llama-flags",
        type=_named_flags,
        action="append",
        default=[],
        metavar="WORKLOAD=FLAGS",
        help="skips the trials for a workload, as in 'decode=-fa off'",
    )
    add("--no-memory", action="store_true", help="skips the runs that measure memory")
    add("--json", type=Path, metavar="FILE", help="also writes every round's figure here")
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if not any(options.llama_bin.glob("llama-server*")):
        parser.error(f"{options.llama_bin} has no llama-server")
    if not options.gguf_dir.is_dir():
        parser.error(f"there is no folder {options.gguf_dir}")
    return options


if __name__ == "__main__":
    main()
