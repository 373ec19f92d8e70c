"""Runs the application on a socket."""

import socket
from collections.abc import Callable

import uvicorn

from skerry.api.app import create_app
from skerry.api.registry import Registry

_SHUTDOWN_SECONDS = 5  # for clients that have stopped reading or sending


class Server(uvicorn.Server):
    def __init__(self, registry: Registry, on_ready: Callable[[], None]) -> None:
        config = uvicorn.Config(
            create_app(registry),
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._registry = registry
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Models first: replies under way then end with an error, and don't hold up the exit.
        for model in self._registry.models:
            await model.close()
        await super().shutdown(sockets)
