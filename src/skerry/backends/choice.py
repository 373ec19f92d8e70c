"""From the options to a backend."""

import importlib.util

from skerry import system
from skerry.backends.cpu.isa import chosen_isa
from skerry.backends.cpu.ops import CpuOps
from skerry.backends.ops import Ops
from skerry.errors import ModelError
from skerry.options import ModelOptions


def open_backend(options: ModelOptions) -> Ops:
    threads = options.threads or system.usable_cores()
    if options.device not in ("auto", "cpu", "torch:cpu"):
        raise ModelError(f"--device {options.device} runs only ONNX folders: use --device cpu")
    if options.device != "torch:cpu":
        return CpuOps(chosen_isa(), threads, options.quantize, options.kv_cache)
    if options.quantize not in ("auto", "none"):
        raise ModelError(f"--device torch:cpu computes in float32, not in {options.quantize}")
    if options.kv_cache == "8bit":
        raise ModelError("--device torch:cpu keeps its cache in float32, not in 8 bits")
    if not importlib.util.find_spec("torch"):
        raise ModelError("--device torch:cpu needs PyTorch: pip install torch")
    from skerry.backends.torch.ops import TorchOps

    return TorchOps("cpu", threads)
