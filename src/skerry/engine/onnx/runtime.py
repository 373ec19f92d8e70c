"""The onnxruntime package, in whichever of its builds is installed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from skerry.engine.plan import GpuPlan
from skerry.errors import EngineError, ModelError

PROVIDERS = {"cuda": "CUDAExecutionProvider", "dml": "DmlExecutionProvider"}  # the better first
_CPU = "CPUExecutionProvider"
_ONLY_FATAL = 4  # it logs each error as well as raising it
# DXGI's codes for a device that was removed, hung or reset, and for a fault in its driver.
_DEVICE_LOST = re.compile(r"887A00(0[567]|20)", re.IGNORECASE)
_NO_MEMORY = re.compile(r"bad.alloc|Failed to allocate", re.IGNORECASE)


@cache
def runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
    try:
        import onnxruntime  # type: ignore[import-untyped]
    except ImportError as error:
        raise ModelError(
            f"an ONNX folder needs ONNX Runtime ({error}): pip install onnxruntime, "
            "or onnxruntime-directml or onnxruntime-gpu for a GPU"
        ) from None
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(path: Path, gpu: GpuPlan | None, threads: int) -> Any:
    ort = runtime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONLY_FATAL
    # Both hold on to more than a call needs, and DirectML can't use patterns.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    providers: list[tuple[str, dict[str, str]]] = [(_CPU, {})]
    if gpu:
        settings = {"device_id": str(gpu.index)}
        if gpu.provider == "cuda":
            settings["arena_extend_strategy"] = "kSameAsRequested"  # and not by doubling
        providers.insert(0, (PROVIDERS[gpu.provider], settings))
    with explained(f"load {path}", gpu):
        session = ort.InferenceSession(str(path), options, providers, enable_fallback=0)
    # A provider whose libraries are missing is left out with only a warning.
    if gpu and PROVIDERS[gpu.provider] not in session.get_providers():
        raise EngineError(f"ONNX Runtime could not start its provider for {gpu.label}")
    return session


@contextmanager
def explained(action: str, gpu: GpuPlan | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no base
        # Windows words its part in the local code page, which the binding then fails to decode.
        undecoded = isinstance(error, UnicodeDecodeError) and error.object
        cause = " ".join((undecoded.decode(errors="replace") if undecoded else str(error)).split())
        if gpu and (code := _DEVICE_LOST.search(cause)):
            raise EngineError(f"{gpu.label} was lost, with error {code[0].upper()}") from None
        if not gpu and (isinstance(error, MemoryError) or _NO_MEMORY.search(cause)):
            raise MemoryError from None
        raise EngineError(f"ONNX Runtime failed to {action}: {cause:.600}") from None
