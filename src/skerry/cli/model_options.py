"""The arguments of every command that loads a model."""

import os
from typing import Annotated

import typer

from skerry.errors import ModelError
from skerry.options import Device, Quantize, parse_size


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ModelError as error:
        raise typer.BadParameter(str(error)) from None


ModelArgument = Annotated[
    str | None,
    typer.Argument(metavar="MODEL", help="A Hub id (owner/name) or a folder."),
]
ModelOption = Annotated[
    str | None,
    typer.Option("-m", metavar="MODEL", help="The same, as an option.  [env var: SKERRY_MODEL]"),
]
CtxSizeOption = Annotated[
    int | None,
    typer.Option(
        "-c",
        "--ctx-size",
        envvar="SKERRY_CTX_SIZE",
        min=1,
        metavar="N",
        help="The most tokens in one request, reply included. By default, the model's own.",
    ),
]
ThreadsOption = Annotated[
    int | None,
    typer.Option(
        "-t",
        "--threads",
        envvar="SKERRY_THREADS",
        min=1,
        metavar="N",
        help="Threads for the model. By default, one for each core.",
    ),
]
MemoryLimitOption = Annotated[
    int | None,
    typer.Option(
        envvar="SKERRY_MEMORY_LIMIT",
        parser=_size,
        metavar="SIZE",
        help="The most memory to use, such as 6GB. By default, what is free.",
    ),
]
QuantizeOption = Annotated[
    Quantize, typer.Option(envvar="SKERRY_QUANTIZE", help="How weights are held in memory.")
]
DeviceOption = Annotated[Device, typer.Option(envvar="SKERRY_DEVICE", help="What runs the model.")]


def chosen_model(argument: str | None, option: str | None) -> str:
    if argument and option:
        raise typer.BadParameter("give MODEL or -m MODEL, not both")
    # Read here, so that either form on the command line wins over the environment.
    if model := argument or option or os.environ.get("SKERRY_MODEL"):
        return model
    raise typer.BadParameter("give a MODEL: a Hub id (owner/name) or a folder")
