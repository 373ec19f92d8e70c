"""Runs pytest on a sanitized build of the kernels: sanitized.py LIBRARY [PYTEST ARGUMENT]..."""

import importlib.util
import sys

import numpy as np
import pytest

import skerry.backends.cpu

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("skerry.backends.cpu._kernels", sys.argv[1])
    sys.modules[spec.name] = skerry.backends.cpu._kernels = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

    # AddressSanitizer guards only what malloc hands out, so each block must come from there.
    from skerry import system
    from skerry.backends.cpu.memory import Arena

    Arena.take = lambda _, size: np.zeros(size, np.uint8)
    system.reserve = lambda size, **_: np.zeros(size, np.uint8)
    system.release = lambda *_: None
    sys.exit(pytest.main(sys.argv[2:]))
