"""A laptop with 32 GB of memory and a 6 GB card, as support/laptop/ plays it for a worker."""

import itertools
import json
from pathlib import Path

GIB = 2**30
INTEGRATED = {"name": "Integrated Graphics", "memory": GIB // 8, "budget": 15 * GIB}
DISCRETE = {"name": "Laptop GPU 6GB", "memory": 6 * GIB, "budget": 5_400_000_000}
SOFTWARE = {"name": "Basic Render Driver", "memory": 0, "budget": 15 * GIB, "software": True}


class Laptop:
    def __init__(self, folder, twin):
        self._folder = folder
        self._numbers = itertools.count()
        self._settings = {
            "twin": str(twin / "model.onnx"),
            "provider": "dml",
            "adapters": [INTEGRATED, DISCRETE, SOFTWARE],
            "free_memory": 24 * 10**9,
            "longest_call": 200,  # tokens, before the watchdog fires
        }
        self.variables = {
            "PYTHONPATH": str(Path(__file__).parent / "laptop"),
            "LAPTOP": str(folder),
        }
        self.change()

    def change(self, **settings):
        """For the workers that start from now on."""
        self._settings |= settings
        (self._folder / "laptop.json").write_text(json.dumps(self._settings))

    def inject(self, kind, length, lasting=False):
        """It strikes the GPU call that brings the cache to this length, or at "load"."""
        path = self._folder / f"{next(self._numbers)}.fault.json"
        path.write_text(json.dumps({"kind": kind, "length": length, "lasting": lasting}))

    def take_calls(self):
        """The device, past length and number of tokens of each call since the last time."""
        log = self._folder / "calls.jsonl"
        calls = [tuple(json.loads(line)) for line in log.read_text().splitlines()]
        log.write_text("")
        return calls
