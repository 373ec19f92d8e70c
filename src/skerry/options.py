"""How a model is loaded and run."""

from typing import Literal

from msgspec import Struct

Quantize = Literal["auto", "none", "q8_0"]
Device = Literal["auto", "cpu", "torch:cpu"]


class ModelOptions(Struct, frozen=True, kw_only=True):
    ctx_size: int | None = None  # one request's window; None is the model's own
    threads: int | None = None  # None is every core that this process may use
    memory_limit: int | None = None  # bytes for both processes; None is what is free
    quantize: Quantize = "auto"
    device: Device = "auto"
