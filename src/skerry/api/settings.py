"""How a server treats its clients."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Settings:
    api_key: str | None = field(default=None, repr=False)
    on_loopback: bool = True  # only then are foreign hosts and origins refused
    hosts: tuple[str, ...] = ()  # lower case and without a port, or "*"
    origins: tuple[str, ...] = ()  # as browsers spell them, or "*"
    trim: bool = False  # for chats that don't say
