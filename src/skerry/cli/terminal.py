"""A chat on the terminal."""

import importlib
import sys
from contextlib import suppress

from skerry.cli.conversation import Conversation, read_audio, read_image
from skerry.cli.output import note, report
from skerry.errors import RequestError
from skerry.request import Audio, Image

_PROMPT = ">>> "


def chat(conversation: Conversation, media: list[Image | Audio]) -> None:
    """`media` go with the first message."""
    with suppress(ImportError):
        importlib.import_module("readline")  # gives input() editing and history, where it exists
    if conversation.reads_images:
        note("/image FILE_OR_URL attaches an image to your next message.")
    if conversation.reads_audio:
        note("/audio FILE_OR_URL attaches a clip to your next message.")
    note("/clear starts over, and /exit leaves. Ctrl-C stops a reply.")
    while True:
        try:
            line = _read_line().strip()
            match line.split(maxsplit=1):
                case ["/exit"]:
                    return
                case ["/clear"]:
                    conversation.clear()
                    media = []
                case ["/image", *_] if not conversation.reads_images:
                    raise RequestError("this model doesn't read images")
                case ["/audio", *_] if not conversation.reads_audio:
                    raise RequestError("this model doesn't read audio")
                case ["/image" | "/audio"]:
                    raise RequestError(f"{line} needs a file or URL after it")
                case ["/image", reference]:
                    media.append(read_image(_unquoted(reference)))
                case ["/audio", reference]:
                    media.append(read_audio(_unquoted(reference)))
                case [_, *_]:
                    attached, media = media, []
                    conversation.ask(line, attached)
        except RequestError as error:
            report(error)
        except KeyboardInterrupt:
            note("")
        except EOFError:
            note("")
            return


def _read_line() -> str:
    if sys.stdout.isatty():
        return input(_PROMPT)
    note(_PROMPT, end="")
    return input()


def _unquoted(reference: str) -> str:
    """Terminals quote the name of a file that is dropped on them, or escape its spaces."""
    return reference.strip("'\"").replace("\\ ", " ")
