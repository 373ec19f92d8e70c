"""A running engine, which is suspended except while it is being timed."""

import asyncio
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import psutil

from benchmarks.client import ask
from benchmarks.engines import Engine
from benchmarks.workloads import Workload

_START_SECONDS = 600  # the first start may download a model


class Server:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*engine.command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=engine.folder,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        self._log.close()

    def processes(self) -> list[psutil.Process]:
        try:
            root = psutil.Process(self._process.pid)
            return [root, *root.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(trust_env=False) as client:
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(f"{self.url}/health").is_success:
                        return
                time.sleep(0.1)
        self._log.seek(0)
        raise SystemExit(f"{self._engine.name} did not start:\n{self._log.read()[-2000:]}")

    def run(self, workload: Workload, seed: int) -> float:
        """The workload's figure for one round."""
        bodies = [body | self._engine.fields for body in workload.bodies(seed)]
        with self._turn():
            answers = asyncio.run(ask(self.url + workload.route, bodies))
        for answer in answers:
            workload.check(self._engine.name, answer)
        return workload.figure(answers)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """An idle engine's threads may spin, which would slow the other's turn."""
        processes = self.processes()
        for process in processes:
            process.resume()
        yield
        for process in processes:
            process.suspend()
