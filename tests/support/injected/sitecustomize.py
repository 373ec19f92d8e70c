"""Loaded by Python into each process on a test's PYTHONPATH. In a worker, it injects faults.

Each JSON file in $INJECTED_FAULTS is a fault. It strikes when a sequence reaches `length`, or has
`token` in it, and is spent unless it is `lasting`. The kinds "start" and "stuck" strike at loading.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def strikes(chunks=None):
    for path in sorted(Path(os.environ["INJECTED_FAULTS"]).glob("*.json")):
        fault = json.loads(path.read_text())
        if chunks is None:
            due = fault["kind"] in ("start", "stuck")
        else:
            due = any(
                chunk.stop == fault.get("length") or fault.get("token") in chunk.sequence.tokens
                for chunk in chunks
            )
        if due:
            if not fault.get("lasting"):
                path.unlink()
            return fault
    return {"kind": None}


def inject():
    from skerry.checkpoints.tensor import FileTensor
    from skerry.engine.runner import PagedRunner

    healthy_run = PagedRunner.run

    def run(self, chunks):
        logits = healthy_run(self, chunks)
        if not logits.flags.writeable:  # the plan's dry run
            return logits
        fault = strikes(chunks)
        match fault["kind"]:
            case "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "stopped":
                os.kill(os.getpid(), signal.SIGSTOP)
            case "asleep":
                time.sleep(1000)
            case "spinning":
                while True:
                    pass
            case "slow":
                deadline = time.monotonic() + fault["seconds"]
                while time.monotonic() < deadline:
                    healthy_run(self, chunks)
            case "out of memory":
                raise MemoryError
            case "device lost":
                raise RuntimeError("the device was removed")
            case "nan":
                logits[-1, 7] = float("nan")
            case "infinite":
                logits[0, 7] = float("inf")
            case "constant":
                logits[:] = 0
        return logits

    PagedRunner.run = run
    match strikes()["kind"]:
        case "start":
            os._exit(9)
        case "stuck":
            FileTensor.read_rows = lambda *_: time.sleep(1000)


if "skerry.worker.main" in sys.orig_argv:
    inject()
