"""Errors whose message is written for the user: one line that names the cause."""


class SkerryError(Exception):
    """The base of every error that Skerry raises on purpose."""


class ModelError(SkerryError):
    """The model can't be found, read or run with these options."""


class RequestError(SkerryError):
    """The request is at fault. `param` is the field to mend, and `code` is for programs."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code


class EngineError(SkerryError):
    """The engine failed on a request that was in order."""


class UnavailableError(EngineError):
    """No request can be served for now: the worker won't start, or the model is closed."""


class BusyError(SkerryError):
    """The queue is full. The same request can succeed later."""
