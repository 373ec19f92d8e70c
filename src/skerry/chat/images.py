"""A conversation's images: where each goes, how large it is, and its tiles."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from skerry.errors import RequestError
from skerry.media.images import decode_image, image_size
from skerry.media.sources import MediaPolicy, read_source
from skerry.models.processor import Processor
from skerry.request import Image, Message, Pixels

Tile = tuple[bytes, Pixels]  # with its digest

# A decoded photo can take hundreds of megabytes, so this bounds how many exist at once.
_DECODERS = ThreadPoolExecutor(max_workers=2, thread_name_prefix="skerry-image")


@dataclass(frozen=True)
class Attachment:
    name: str  # for error messages
    image: Image


@dataclass(frozen=True)
class ImageFile:
    name: str
    data: bytes
    size: tuple[int, int]


def attachments_of(messages: Sequence[Message]) -> list[Attachment]:
    found = (
        (position, part)
        for position, message in enumerate(messages, 1)
        for part in message.parts
        if isinstance(part, Image)
    )
    return [
        Attachment(f"image {number} (in message {position})", image)
        for number, (position, image) in enumerate(found, 1)
    ]


def place_at_markers(message: Message, marker: str) -> Message:
    """Moves the images to the markers typed in the text, if there is exactly one for each."""
    images = [part for part in message.parts if isinstance(part, Image)]
    texts = [part for part in message.parts if isinstance(part, str)]
    if not images or sum(text.count(marker) for text in texts) != len(images):
        return message
    unplaced = iter(images)
    parts: list[str | Image] = []
    for text in texts:
        first, *rest = text.split(marker)
        parts.append(first)
        for after in rest:
            parts += [next(unplaced), after]
    return Message(message.role, tuple(part for part in parts if part != ""))


def with_first_images(messages: Sequence[Message], count: int) -> list[Message]:
    kept = iter(range(1, count + 1))
    return [
        Message(each.role, tuple(p for p in each.parts if isinstance(p, str) or next(kept, 0)))
        for each in messages
    ]


def largest_image_pixels(processor: Processor, capacity: int) -> int:
    return max(capacity - processor.tiling_bytes(4000, 3000), 0) // 8


async def read_file(attachment: Attachment, policy: MediaPolicy) -> ImageFile:
    """Decodes no pixels."""
    with _blaming(attachment.name):
        data = await read_source(attachment.image.source, policy)
        return ImageFile(attachment.name, data, await asyncio.to_thread(image_size, data))


async def cut_tiles(files: Sequence[ImageFile], processor: Processor) -> list[Tile]:
    """One image at a time, so that a request with many does not hold up the others."""
    loop = asyncio.get_running_loop()
    tiles: list[Tile] = []
    for file in files:
        tiles += await loop.run_in_executor(_DECODERS, _cut, file, processor)
    return tiles


def _cut(file: ImageFile, processor: Processor) -> list[Tile]:
    with _blaming(file.name):
        image = decode_image(file.data)
        if image.size != file.size:
            raise RequestError("its pixels are not of the size that its header gives")
    return list(processor.tiles(image))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise RequestError(
            f"{name} can't be read: {error}", param="messages", code=error.code
        ) from None
