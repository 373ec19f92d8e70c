"""How a reader asks for memory as it learns how large a file is."""

from collections.abc import Awaitable, Callable

# Returns once that many more bytes may be held, or raises RequestError.
Room = Callable[[int], Awaitable[None]]


async def any_room(_: int) -> None:
    """For a caller that keeps no account."""
