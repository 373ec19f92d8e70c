"""How large a prompt may be. Each check reads only lengths."""

from collections.abc import Sequence

from skerry.errors import RequestError
from skerry.request import Message

MAX_CHARACTERS = 4_000_000  # before trimming
MAX_PARTS = 10_000  # before trimming; a message is at least one
MAX_IMAGES = 500  # after trimming

TOO_LONG = "context_length_exceeded"
TOO_MANY_IMAGES = "too_many_images"


def check_parts(messages: Sequence[Message]) -> None:
    if not messages:
        raise RequestError("messages is empty", param="messages")
    if len(messages) > MAX_PARTS or sum(len(each.parts) or 1 for each in messages) > MAX_PARTS:
        raise RequestError(
            f"the conversation is over the limit of {MAX_PARTS} messages or parts of messages",
            param="messages",
        )


def check_characters(count: int, param: str) -> None:
    if count > MAX_CHARACTERS:
        raise RequestError(
            f"the prompt has {count} characters, over the limit of {MAX_CHARACTERS}", param=param
        )


def check_images(count: int) -> None:
    if count > MAX_IMAGES:
        raise RequestError(
            f"the request has {count} images, over the limit of {MAX_IMAGES}",
            param="messages",
            code=TOO_MANY_IMAGES,
        )


def check_window(tokens: int, window: int, param: str, hedge: str = "") -> None:
    if tokens >= window:
        raise RequestError(
            f"the prompt takes {hedge}{tokens} tokens, "
            f"which leaves no room for a reply in the context window of {window}",
            param=param,
            code=TOO_LONG,
        )
