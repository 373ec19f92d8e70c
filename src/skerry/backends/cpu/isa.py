"""Which instruction set the kernels use."""

import os

from skerry.backends.cpu import _kernels
from skerry.errors import ModelError


def chosen_isa() -> str:
    supported = _kernels.supported_isas()
    isa = os.environ.get("SKERRY_ISA") or supported[0]
    if isa not in supported:
        raise ModelError(f"SKERRY_ISA is {isa!r}, but this processor runs: {', '.join(supported)}")
    return isa
