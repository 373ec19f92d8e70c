"""ONNX Runtime's GPU providers, played by its CPU provider under DirectML's limits.

The product sees a graph of Mistral 7B's real sizes, and a GPU's memory is charged for those. The
arithmetic is done by the graph's slim twin, which has the same inputs but fewer layers.
"""

import ctypes
import json
import math
import os
import signal
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FOLDER = Path(os.environ["LAPTOP"])
LAPTOP = json.loads((FOLDER / "laptop.json").read_text())
PROVIDERS = {"dml": "DmlExecutionProvider", "cuda": "CUDAExecutionProvider"}
DEVICE_HUNG = (
    "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Non-zero status code returned while running "
    f"MatMulNBits node. Status Message: {'DmlExecutionProvider/' * 12}(2) tid(4f8) 887A0006 "
    "The GPU will not respond to more commands"
)
# What a call of Mistral 7B takes beside its cache.
LM_HEAD, MLP_WIDTH, HEADS, VOCAB = 32000 * 4096, 14336, 32, 32000

RealSession = onnxruntime.InferenceSession


def install():
    onnxruntime.InferenceSession = Session
    onnxruntime.get_available_providers = lambda: [
        PROVIDERS[LAPTOP["provider"]],
        "CPUExecutionProvider",
    ]


def due_fault(length):
    for path in sorted(FOLDER.glob("*.fault.json")):
        fault = json.loads(path.read_text())
        if fault["length"] == length:
            if not fault["lasting"]:
                path.unlink()
            return fault["kind"]
    return None


class Session:
    def __init__(self, path, options, providers, **settings):
        self._providers = [name for name, _ in providers]
        self.device, self._used = "cpu", 0
        if self._providers[0] != "CPUExecutionProvider":
            index = int(providers[0][1].get("device_id", 0))
            self.device, self._adapter = f"{LAPTOP['provider']}:{index}", LAPTOP["adapters"][index]
            assert not options.enable_mem_pattern and not self._adapter.get("software")
            self.charge(sum(file.stat().st_size for file in Path(path).parent.glob("model.*")))
            match due_fault("load"):
                case "lost":
                    raise RuntimeError(DEVICE_HUNG)
                case "no libraries":
                    self._providers.pop(0)
                case "slow":
                    ctypes.PyDLL(None).sleep(3)  # which stops Python's other threads
        options.intra_op_num_threads = 1
        self.twin = RealSession(LAPTOP["twin"], options, ["CPUExecutionProvider"])
        self.twin_names = {each.name for each in self.twin.get_inputs() + self.twin.get_outputs()}

    def get_providers(self):
        return self._providers

    def io_binding(self):
        return Binding(self)

    def run_with_iobinding(self, binding):
        tokens, mask = binding.arrays["input_ids"].shape[1], binding.arrays["attention_mask"]
        length = int(mask.sum())
        with (FOLDER / "calls.jsonl").open("a") as log:
            print(json.dumps([self.device, length - tokens, tokens]), file=log)
        fault = None
        if self.device != "cpu":
            binding.check_caches()
            self._charge_for_call(tokens, mask.shape[1], binding.unallocated)
            fault = "lost" if tokens > LAPTOP["longest_call"] else due_fault(length)
        if self.device.startswith("dml") and tokens > 1:  # the past is taken as empty
            binding.real.bind_cpu_input("attention_mask", mask * (mask.cumsum() <= tokens))
        match fault:
            case "lost":
                raise RuntimeError(DEVICE_HUNG)
            case "lost in German":
                f"{DEVICE_HUNG}: ungültiger Befehl".encode("cp1252").decode()
            case "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "hang":
                time.sleep(1000)
            case "no output":
                return
        self.twin.run_with_iobinding(binding.real)
        if fault == "zeros":
            ctypes.memset(binding.logits_address, 0, 2 * tokens * VOCAB)

    def _charge_for_call(self, tokens, window, new_caches):
        self.charge(len(new_caches) * self._rounded(8 * window * 128 * 2))
        halves = [LM_HEAD, tokens * VOCAB, HEADS * tokens * window, *[tokens * MLP_WIDTH] * 3]
        working = sum(self._rounded(2 * count) for count in halves)
        self.charge(working)
        self.charge(-working)

    def _rounded(self, size):
        return 2 ** math.ceil(math.log2(size)) if self.device.startswith("dml") else size

    def charge(self, size):
        self._used += size
        if self._used > self._adapter["budget"]:
            raise RuntimeError("8007000E Not enough memory resources are available")


class Binding:
    """A DirectML buffer is the twin's OrtValue, or a token for a layer that the twin lacks."""

    def __init__(self, session):
        self._session = session
        self.real = session.twin.io_binding()
        self.arrays, self._buffers = {}, {}
        self.unallocated = []  # outputs that the session is to make on the GPU

    def bind_cpu_input(self, name, array):
        self.arrays[name] = array
        if name.startswith("past"):  # DirectML only reads its length, if the mask is no longer
            length = max(array.shape[2], self.arrays["attention_mask"].shape[1])
            array = np.zeros((1, 8, length, 128), array.dtype)
        self._pass_on("bind_cpu_input", name, array)

    def bind_ortvalue_input(self, name, value):
        assert any(value is each for each in self._session.made), "it is on another adapter"
        self._buffers[name] = id(value)
        self._pass_on("bind_ortvalue_input", name, value)

    def bind_ortvalue_output(self, name, value):
        self._buffers[name] = id(value)
        self._pass_on("bind_ortvalue_output", name, value)

    def bind_input(self, name, kind, index, dtype, shape, address):
        assert self._session.device in (f"{kind}:{index}", kind)
        if kind == "cuda":
            self._session.charge(math.prod(shape) * dtype.itemsize)
        self._buffers[name] = address
        self._pass_on("bind_input", name, "cpu", 0, dtype, shape, address)

    def bind_output(self, name, kind, index, *place):
        if name == "logits":
            self.logits_address = place[-1]
        elif place:
            self._buffers[name] = place[-1]
        else:
            assert (kind, index) == ("dml", 0)
            self.unallocated.append(name)
        self._pass_on("bind_output", name, "cpu", 0, *place)

    def get_outputs(self):
        real, known = iter(self.real.get_outputs()), self._session.twin_names
        self._session.made = [
            next(real) if name in known else object() for name in self.unallocated
        ]
        return self._session.made

    def check_caches(self):
        """DirectML never reads the past input: it adds to the present output in place."""
        for name, buffer in self._buffers.items():
            assert buffer == self._buffers[name.replace("past_key_values", "present")]
        assert len(set(self._buffers.values())) == 64 or self.arrays["attention_mask"].sum() == 1

    def _pass_on(self, method, name, *arguments):
        if name in self._session.twin_names:
            getattr(self.real, method)(name, *arguments)
