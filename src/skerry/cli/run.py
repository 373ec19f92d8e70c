"""`skerry run`"""

import io
import sys
from contextlib import closing
from typing import Annotated

import typer

from skerry.cli import model_options as shared
from skerry.errors import SkerryError
from skerry.options import ModelOptions
from skerry.request import Sampling


def run(
    model: shared.ModelArgument = None,
    model_option: shared.ModelOption = None,
    prompt: Annotated[
        str | None,
        typer.Option(
            "-p", envvar="SKERRY_PROMPT", metavar="TEXT", help="The question. Follows piped text."
        ),
    ] = None,
    image: Annotated[
        list[str] | None,
        typer.Option(
            envvar="SKERRY_IMAGE", metavar="FILE_OR_URL", help="An image to ask about. Repeatable."
        ),
    ] = None,
    system: Annotated[
        str | None, typer.Option(envvar="SKERRY_SYSTEM", metavar="TEXT", help="A system message.")
    ] = None,
    temp: Annotated[
        float | None,
        typer.Option(
            envvar="SKERRY_TEMP",
            min=0,
            metavar="T",
            help="Temperature. 0 takes the likeliest token.",
        ),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            "-n", envvar="SKERRY_MAX_TOKENS", min=1, metavar="TOKENS", help="The longest reply."
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(envvar="SKERRY_SEED", metavar="N", help="Makes sampling repeatable."),
    ] = None,
    ctx_size: shared.CtxSizeOption = None,
    threads: shared.ThreadsOption = None,
    memory_limit: shared.MemoryLimitOption = None,
    quantize: shared.QuantizeOption = "auto",
    device: shared.DeviceOption = "auto",
) -> None:
    """Answer one question, from -p or a pipe. With neither, chat."""
    from skerry.cli.conversation import Conversation, read_image
    from skerry.cli.terminal import chat
    from skerry.python_api.blocking import BlockingModel

    name = shared.chosen_model(model, model_option)
    options = ModelOptions(
        ctx_size=ctx_size,
        threads=threads,
        memory_limit=memory_limit,
        quantize=quantize,
        device=device,
    )
    sampling = Sampling(temperature=temp, max_tokens=max_tokens, seed=seed)
    images = [read_image(reference) for reference in image or ()]
    question = prompt if sys.stdin.isatty() else _with_piped_text(prompt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows can't hold every character
    with closing(BlockingModel(name, options)) as loaded:
        conversation = Conversation(loaded, system, sampling)
        if question is None:
            chat(conversation, images)
        else:
            conversation.ask(question, images)


def _with_piped_text(prompt: str | None) -> str:
    try:
        piped = sys.stdin.buffer.read().decode().strip("\r\n")
    except UnicodeDecodeError:
        raise SkerryError("the piped input is not UTF-8 text; give images with --image") from None
    if not piped and prompt is None:
        raise SkerryError("there is no question: give -p, pipe one in, or chat from a terminal")
    return "\n\n".join(text for text in (piped, prompt) if text)
