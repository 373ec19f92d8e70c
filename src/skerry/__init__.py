"""Skerry: a local inference server for models that read text, images and audio."""

from importlib import import_module

from skerry.errors import EngineError, ModelError, RequestError, SkerryError

__all__ = ["EngineError", "Model", "ModelError", "Reply", "RequestError", "SkerryError"]


def __getattr__(name: str) -> object:
    # On first use, since the worker imports this package too and needs none of the front.
    if name in ("Model", "Reply"):
        return getattr(import_module("skerry.python_api.model"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
