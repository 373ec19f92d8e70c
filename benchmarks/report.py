"""A race's results, and their Markdown table."""

import platform
import re
import statistics
from pathlib import Path

from msgspec import Struct


class Score(Struct):
    rounds: list[float]
    median: float
    peak_mb: float | None

    @classmethod
    def of(cls, rounds: list[float], peak_mb: float | None) -> "Score":
        return cls(rounds, statistics.median(rounds), peak_mb)


class Result(Struct):
    workload: str
    unit: str
    skerry: Score
    llama_cpp: Score
    ratio: float  # of the medians; above 1, Skerry is faster
    llama_flags: str


class Report(Struct):
    processor: str
    threads: int
    forced_isa: str | None
    results: list[Result]


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def markdown(report: Report) -> str:
    forced = f", SKERRY_ISA={report.forced_isa}" if report.forced_isa else ""
    lines = [
        f"{report.processor}, {report.threads} threads{forced}. Median (lowest to highest).",
        "",
        "| Workload | Skerry | llama.cpp | Ratio | Skerry, MB | llama.cpp, MB | llama.cpp flags |",
        "|---|---|---|---|---|---|---|",
    ]
    for result in report.results:
        scores = (result.skerry, result.llama_cpp)
        cells = [
            f"{result.workload}, {result.unit}",
            *map(_spread, scores),
            f"{result.ratio:.2f}x",
            *("" if score.peak_mb is None else f"{score.peak_mb:,.0f}" for score in scores),
            f"`{result.llama_flags}`" if result.llama_flags else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _spread(score: Score) -> str:
    style = ",.0f" if score.median >= 100 else ".1f" if score.median >= 10 else ".2f"
    return f"{score.median:{style}} ({min(score.rounds):{style}} to {max(score.rounds):{style}})"
