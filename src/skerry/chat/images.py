"""A conversation's images: where each goes, how large it is, and its tiles."""

import bisect
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from skerry.chat.allowance import Allowance, check_fit
from skerry.errors import RequestError
from skerry.media.costs import PLAIN_PHOTO, header_bytes
from skerry.media.images import MAX_PIXELS, Header, decode_image, read_header, scaled_down
from skerry.media.room import Room
from skerry.media.sources import MediaPolicy, read_source
from skerry.models.processor import Processor
from skerry.request import Image, Message, Pixels

Tile = tuple[bytes, Pixels]  # with its digest


@dataclass(frozen=True)
class Attachment:
    name: str  # for error messages
    image: Image
    position: int  # of its message, from 1


@dataclass(frozen=True)
class ImageFile:
    name: str
    data: bytes
    header: Header


def attachments_of(messages: Sequence[Message]) -> list[Attachment]:
    found = (
        (position, part)
        for position, message in enumerate(messages, 1)
        for part in message.parts
        if isinstance(part, Image)
    )
    return [
        Attachment(f"image {number} (in message {position})", image, position)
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


async def read_file(
    attachment: Attachment, policy: MediaPolicy, allowance: Allowance, room: Room
) -> ImageFile:
    """Decodes no pixels."""
    with _blaming(attachment.name):
        data = await read_source(attachment.image.source, policy, room)
        header = await allowance.decode(header_bytes(data), partial(read_header, data))
        return ImageFile(attachment.name, data, header)


async def cut_tiles(
    files: Sequence[ImageFile], processor: Processor, allowance: Allowance, held: ExitStack
) -> list[Tile]:
    """One image at a time, so that a request with many does not hold up the others."""
    if not files:
        return []
    scales = [_largest_scale(file, processor, allowance.decoding.capacity) for file in files]
    count = sum(processor.layout(*file.header.size).count(processor.marker) for file in files)
    await allowance.take(held, allowance.tiles, count * processor.tile_bytes, "holding the tiles")
    tiles: list[Tile] = []
    held.callback(tiles.clear)
    for file, scale in zip(files, scales, strict=True):
        with _blaming(file.name):
            cost = cutting_bytes(file.header, scale, processor)
            tiles += await allowance.decode(cost, partial(cut, file, scale, processor))
    return tiles


def cut(file: ImageFile, scale: int, processor: Processor) -> list[Tile]:
    return list(processor.tiles(decode_image(file.data, scale), file.header.size))


def cutting_bytes(header: Header, scale: int, processor: Processor) -> int:
    """What `cut` takes, beside the file and the tiles."""
    width, height = size = scaled_down(header.size, scale)
    return header.cost.peak(width * height, processor.tiling_bytes(size, header.size))


def largest_image_pixels(processor: Processor, capacity: int) -> int:
    """Of a 4:3 photo that is decoded whole within `capacity` bytes."""

    def cost(unit: int) -> int:
        return cutting_bytes(Header((4 * unit, 3 * unit), PLAIN_PHOTO), 1, processor)

    units = range(1, math.isqrt(MAX_PIXELS // 12) + 1)
    return 12 * bisect.bisect_right(units, capacity, key=cost) ** 2


def _largest_scale(file: ImageFile, processor: Processor, capacity: int) -> int:
    """By the pool's whole size and never by its load, so that an answer is the same every time."""
    costs = {each: cutting_bytes(file.header, each, processor) for each in file.header.cost.scales}
    with _blaming(file.name):
        width, height = file.header.size
        check_fit(min(costs.values()), capacity, f"decoding its {width}x{height} pixels")
    return next(scale for scale, cost in costs.items() if cost <= capacity)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise RequestError(
            f"{name} can't be read: {error}", param="messages", code=error.code
        ) from None
