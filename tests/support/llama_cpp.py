"""llama.cpp as an oracle, for `make verify`. docs/performance.md says how to build it."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from support.server import wait_until


def source():
    return _folder("LLAMA_CPP_SRC", "llama.cpp's source")


def binary(name):
    return _folder("LLAMA_CPP_BIN", "llama.cpp's programs") / name


def convert(folder, out, *flags):
    """With llama.cpp's converter."""
    script = source() / "convert_hf_to_gguf.py"
    _run(sys.executable, script, folder, "--outfile", out, *flags)
    return out


def quantize(model, out, kind, *flags):
    _run(binary("llama-quantize"), *flags, model, out, kind)
    return out


@contextmanager
def server(*flags):
    """An HTTP client of a llama-server on a free port."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [binary("llama-server"), "--host", "127.0.0.1", "--port", port, "--offline", *flags]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet)

    def ready():
        assert process.poll() is None, f"llama-server failed: {command}"
        with suppress(httpx.TransportError):
            return http.get("/health").is_success

    try:
        url = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
            wait_until(ready, 300)
            yield http
    finally:
        process.kill()
        process.wait()


def _folder(variable, holds):
    if variable not in os.environ:
        pytest.fail(f"set {variable} to the folder of {holds}")
    return Path(os.environ[variable])


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
