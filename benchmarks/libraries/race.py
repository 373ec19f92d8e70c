"""Skerry is timed over HTTP and the libraries inside their own process, which favours them."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import client
from benchmarks.libraries.environment import Environment
from benchmarks.models import FILES, Model
from benchmarks.results import Duel
from benchmarks.server import Server, running, warmed_up
from benchmarks.sitting import Sitting
from benchmarks.workloads import Workload

_WORKLOADS: dict[Model, tuple[str, ...]] = {
    "text": ("prefill", "decode"),
    "wide": ("wide-prefill", "wide-decode"),
}
_NAMES = {"openvino": "OpenVINO GenAI", "onnxruntime": "ONNX Runtime GenAI"}


def measure(sitting: Sitting, folder: Path) -> None:
    environment, skerry = Environment(folder), sitting.skerry
    for model, names in _WORKLOADS.items():
        if not (workloads := sitting.workloads(*names)):
            continue
        gguf, onnx = skerry.ggufs / FILES[model], environment.onnx_folder(model)
        with (
            warmed_up(skerry.engine(model, "--no-speculate"), workloads[0]) as server,
            _started(environment, "openvino", gguf, skerry.threads, server) as openvino,
            _started(environment, "onnxruntime", onnx, skerry.threads, server) as onnxruntime,
        ):
            for workload in workloads:
                for library in (openvino, onnxruntime):
                    library.run(workload, seed=0)  # they prepare kernels for each new shape
                ours, *theirs = sitting.take_turns([server, openvino, onnxruntime], workload)
                sitting.results.libraries[workload.name] = {
                    library.name: Duel(ours, seconds)
                    for library, seconds in zip((openvino, onnxruntime), theirs, strict=True)
                }
                sitting.save()


@dataclass
class _Library:
    name: str
    process: "subprocess.Popen[str]"
    tokenizer: Server

    def run(self, workload: Workload, seed: int) -> float:
        assert self.process.stdin and self.process.stdout
        (text,) = workload.prompts(seed)
        with self.tokenizer.turn():
            prompt = client.tokenize(self.tokenizer.port, text)
        with running([psutil.Process(self.process.pid)]):
            print(json.dumps([prompt, workload.new_tokens]), file=self.process.stdin, flush=True)
            # The libraries print lines of their own.
            answer = next((line for line in self.process.stdout if line.startswith("seconds ")), "")
            if not answer:
                raise SystemExit(f"{self.name} stopped with status {self.process.wait()}")
        first, last = map(float, answer.split()[1:])
        return last - first if workload.timed == "decode" else last


@contextmanager
def _started(
    environment: Environment, library: str, model: Path, threads: int, tokenizer: Server
) -> Iterator[_Library]:
    command, pipe = environment.command("generate.py", library, model, threads), subprocess.PIPE
    variables = environment.variables()
    with subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield _Library(_NAMES[library], process, tokenizer)
        finally:
            process.kill()
