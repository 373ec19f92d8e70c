"""The command that starts each engine for a workload."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.workloads import Model, Workload

Flags = list[str]

# The `skerry` command of this environment, whether or not it is on the PATH.
SKERRY = [sys.executable, "-c", "from skerry.cli import main; main()"]

_HUB_IDS: dict[Model, str] = {
    "text": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "image": "HuggingFaceTB/SmolVLM-256M-Instruct",
}


@dataclass(frozen=True)
class Engine:
    name: str
    command: list[str]  # all but the port
    folder: Path | None = None  # to run in
    fields: dict[str, Any] = field(default_factory=dict)  # added to every request


def skerry(workload: Workload, threads: int) -> Engine:
    return Engine("Skerry", [*SKERRY, "serve", _HUB_IDS[workload.model], "-t", str(threads)])


@dataclass(frozen=True)
class LlamaCpp:
    binaries: Path
    ggufs: Path

    def engine(self, workload: Workload, threads: int, flags: Flags) -> Engine:
        # It commits its whole KV cache at the start, so it gets little more than it needs.
        window = (workload.prompt_tokens + workload.new_tokens) // 256 * 256 + 256
        command = [
            str(self.binaries / "llama-server"),
            *("-m", f"{workload.model}-q8_0.gguf", "-t", str(threads), "-tb", str(threads)),
            *("-c", str(window * workload.streams), "-np", str(workload.streams)),
            *("--cache-ram", "0", "--no-ui", "--offline", *flags),
        ]
        return Engine("llama.cpp", command, self.ggufs, {"cache_prompt": False})

    def alternatives(self, workload: Workload) -> list[list[Flags]]:
        """For each setting that affects its speed, the flags to choose between."""
        settings = [[["-fa", "on"], ["-fa", "off"]], [[], ["--no-repack"]]]
        if workload.model == "image":
            projectors = [["--mmproj", f"mmproj-{kind}.gguf"] for kind in ("bf16", "f16", "q8_0")]
            settings.insert(0, projectors)
        return settings
