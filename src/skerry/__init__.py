"""Skerry: a local inference server for models that read text and images."""

from typing import TYPE_CHECKING

from skerry.errors import EngineError, ModelError, RequestError, SkerryError

if TYPE_CHECKING:
    from skerry.python_api.model import Model, Reply

__all__ = ["EngineError", "Model", "ModelError", "Reply", "RequestError", "SkerryError"]


def __getattr__(name: str) -> object:
    # On first use, since the worker imports this package too and needs none of the front.
    if name in ("Model", "Reply"):
        from skerry.python_api import model

        return getattr(model, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
