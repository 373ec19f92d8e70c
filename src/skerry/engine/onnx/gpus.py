"""Which GPU runs a graph, and how long a window its memory holds."""

from bisect import bisect_right
from dataclasses import dataclass

from skerry import system
from skerry.backends.ops import PAGE_SLOTS
from skerry.engine.onnx import costs
from skerry.engine.onnx.model import OnnxModel
from skerry.engine.onnx.runtime import PROVIDERS, runtime
from skerry.engine.plan import GpuPlan, megabytes
from skerry.engine.planner import SHORTEST_WINDOW
from skerry.errors import ModelError

_WINDOW_UNSEEN = 4096  # for a GPU whose free memory can't be read
_PACKAGES = {"cuda": "onnxruntime-gpu", "dml": "onnxruntime-directml"}


@dataclass(frozen=True)
class Gpu:
    model: OnnxModel
    provider: str
    adapter: system.Adapter

    @property
    def plan(self) -> GpuPlan:
        return GpuPlan(self.provider, self.adapter.index, self.adapter.name, costs.GPU_CALL_TOKENS)

    def needs(self, window: int) -> int:
        return sum(self._parts(window))

    def fit(self, asked: int | None, most: int, spare_on_host: int) -> tuple[int, str]:
        """The window, and a note on it. Raises ModelError if the model does not fit."""
        label, free = self.plan.label, self.adapter.free
        if free is None:
            window = asked or min(_WINDOW_UNSEEN, most)
            note = f"The free memory of {label} can't be read, so the window is {window:,} tokens."
            return window, note if asked else f"{note} -c sets another."
        if self.adapter.uses_host_memory:
            free = min(free, max(spare_on_host, 0))
        windows = [*range(SHORTEST_WINDOW, most, PAGE_SLOTS), most]
        fitting = windows[: bisect_right(windows, free, key=self.needs)]
        window = asked or (fitting or windows[:1])[-1]
        weights, cache, working = map(megabytes, self._parts(window))
        parts = f"{weights} of weights, {cache} of KV cache and {working} to work in"
        if self.needs(window) > free:
            shorter = f"-c {fitting[-1]}, or " if fitting else ""
            raise ModelError(
                f"the model does not fit {label}: with a window of {window} tokens it needs "
                f"{parts}, and {megabytes(free)} are free. Try {shorter}--device cpu"
            )
        return window, f"{label} has {megabytes(free)} free, for {parts}."

    def _parts(self, window: int) -> tuple[int, int, int]:
        return (
            costs.gpu_weights(self.model),
            costs.gpu_cache(self.model, self.provider, window),
            costs.gpu_working(self.model, self.provider, window),
        )


def choose_gpu(model: OnnxModel, device: str) -> Gpu | None:
    """None is the CPU. A GPU that is asked for and can't be had is a ModelError."""
    installed = [
        name for name, full in PROVIDERS.items() if full in runtime().get_available_providers()
    ]
    if device == "cpu":
        return None
    if device == "auto":
        usable = (provider for provider in installed if not model.misfit(provider))
        return next((gpu for each in usable for gpu in _best_first(model, each)), None)

    provider, _, number = device.partition(":")
    if provider not in installed:
        raise ModelError(
            f"--device {device} needs another build of ONNX Runtime: "
            f"uninstall this one, then pip install {_PACKAGES[provider]}"
        )
    if misfit := model.misfit(provider):
        raise ModelError(f"--device {device} can't run {model.graph.path}: {misfit}")
    gpus = _best_first(model, provider)
    for gpu in gpus:
        if not number or gpu.adapter.index == int(number):
            return gpu
    present = ", ".join(gpu.plan.label for gpu in gpus) or "none"
    raise ModelError(f"--device {device} names no GPU of this machine, which has {present}")


def _best_first(model: OnnxModel, provider: str) -> list[Gpu]:
    """A laptop lists its integrated GPU first, which has next to no memory of its own."""
    adapters = system.cuda_adapters() if provider == "cuda" else system.dxgi_adapters()
    adapters.sort(key=lambda adapter: -adapter.own_memory)
    return [Gpu(model, provider, adapter) for adapter in adapters]
