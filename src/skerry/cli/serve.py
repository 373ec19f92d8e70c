"""`skerry serve`"""

import asyncio
import socket
from pathlib import Path
from typing import Annotated

import typer

from skerry.cli import model_options as shared
from skerry.cli.output import note
from skerry.errors import SkerryError
from skerry.options import ModelOptions


def serve(
    model: shared.ModelArgument = None,
    model_option: shared.ModelOption = None,
    host: Annotated[
        str, typer.Option(envvar="SKERRY_HOST", metavar="ADDRESS", help="Where to listen.")
    ] = "127.0.0.1",
    port: Annotated[
        int,
        typer.Option(
            envvar=["SKERRY_PORT", "PORT"],
            min=0,
            max=65535,
            metavar="N",
            help="0 takes a free one.",
        ),
    ] = 8080,
    allow_private_urls: Annotated[
        bool,
        typer.Option(
            "--allow-private-urls",
            envvar="SKERRY_ALLOW_PRIVATE_URLS",
            help="Fetch images from private and loopback addresses too.",
        ),
    ] = False,
    media_root: Annotated[
        Path | None,
        typer.Option(
            envvar="SKERRY_MEDIA_ROOT",
            exists=True,
            file_okay=False,
            metavar="DIR",
            help="Let requests name image files under this folder.",
        ),
    ] = None,
    ctx_size: shared.CtxSizeOption = None,
    threads: shared.ThreadsOption = None,
    memory_limit: shared.MemoryLimitOption = None,
    quantize: shared.QuantizeOption = "auto",
    device: shared.DeviceOption = "auto",
) -> None:
    """Serve a model over an OpenAI-compatible HTTP API."""
    name = shared.chosen_model(model, model_option)
    options = ModelOptions(
        ctx_size=ctx_size,
        threads=threads,
        memory_limit=memory_limit,
        quantize=quantize,
        device=device,
    )
    with _listen(host, port) as listener:  # first, so that a busy port is told at once
        asyncio.run(_serve(listener, name, options, allow_private_urls, media_root))


async def _serve(
    listener: socket.socket,
    name: str,
    options: ModelOptions,
    allow_private_urls: bool,
    media_root: Path | None,
) -> None:
    from skerry.api.registry import Registry
    from skerry.api.server import Server
    from skerry.chat.model import ChatModel
    from skerry.cli.example import example_command
    from skerry.media.sources import MediaPolicy

    media = MediaPolicy(allow_private_urls=allow_private_urls, media_root=media_root)
    model = await ChatModel.start(name, options, media)

    def announce() -> None:
        url = _url(listener)
        note(f"Serving {model.name} at {url} on {model.supervisor.backend}")
        note(f"Try:\n\n{example_command(url, with_image=model.reads_images)}\n")

    try:
        await Server(Registry(model), announce).serve([listener])
    finally:
        await model.close()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise SkerryError(
            f"can't listen on {host} port {port}: {cause}; choose another --port or --host"
        ) from None
    # Connections inherit this. asyncio sets it only on sockets of its own making, and without it
    # a token waits for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
