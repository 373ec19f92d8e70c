"""Unexpected errors, logged without their messages, which may quote a prompt, an image or a key."""

import asyncio
import logging
import traceback
from typing import Any

_logger = logging.getLogger("uvicorn.error")


def with_causes(error: BaseException) -> list[BaseException]:
    """The earliest first."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.insert(0, link)
        link = link.__cause__ or link.__context__
    return chain


def log_unexpected(error: BaseException) -> None:
    places = map(_place, with_causes(error))
    _logger.error("An unexpected error\n%s", "\nwhich led to\n".join(places))


def log_loop_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if "exception" in context:
        log_unexpected(context["exception"])
    else:
        _logger.error(context["message"])


def _place(error: BaseException) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__} (message withheld)"
