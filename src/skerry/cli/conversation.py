"""The turns of `skerry run`, with each answer printed as it is made."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing

from skerry.cli.output import note
from skerry.errors import RequestError
from skerry.media.sources import read_source
from skerry.python_api.blocking import OWN_MACHINE, BlockingModel
from skerry.request import Audio, Delta, Finish, Image, Message, Request, Sampling, Usage

_LONGEST_NAME = 100


def read_image(reference: str) -> Image:
    from skerry.media.images import read_header

    return Image(_read("image", reference, read_header))


def read_audio(reference: str) -> Audio:
    from skerry.media.audio import count_samples

    return Audio(_read("audio", reference, count_samples))


def _read(kind: str, reference: str, check: Callable[[bytes], object]) -> bytes:
    """Read once: a slip is told at once, and later turns don't need the file or URL again."""
    try:
        data = asyncio.run(read_source(reference, OWN_MACHINE))
        check(data)
    except RequestError as error:
        name = reference if len(reference) <= _LONGEST_NAME else f"{reference[:20]}..."
        raise RequestError(f"{kind} {name} can't be read: {error}") from None
    return data


class Conversation:
    def __init__(self, model: BlockingModel, system: str | None, sampling: Sampling) -> None:
        self.reads_images = model.reads_images
        self.reads_audio = model.reads_audio
        self._model = model
        self._sampling = sampling
        self._opening = () if system is None else (Message("system", (system,)),)
        self._turns: list[Message] = []

    def ask(self, text: str, media: Sequence[Image | Audio]) -> None:
        """A turn is kept only with its answer, or as much of it as came before Ctrl-C."""
        question = Message("user", (*media, text))
        request = Request((*self._opening, *self._turns, question), self._sampling, trim=True)
        pieces: list[str] = []
        cut_by_window, trimmed = False, 0
        try:
            with closing(self._model.events(request)) as events:
                for event in events:
                    if isinstance(event, Delta):
                        pieces.append(event.text)
                        print(event.text, end="", flush=True)
                    elif isinstance(event, Finish):
                        cut_by_window = event.reason == "length" and not self._sampling.max_tokens
                    elif isinstance(event, Usage):
                        trimmed = event.trimmed_messages
        finally:
            if answer := "".join(pieces):
                print(flush=True)
                self._turns += [question, Message("assistant", (answer,))]
        if trimmed:
            del self._turns[:trimmed]
            note(f"The oldest {trimmed} messages were dropped, to fit the context window.")
        if cut_by_window:
            note("The reply stopped at the end of the context window.")

    def clear(self) -> None:
        self._turns.clear()
