"""The forms of /completion's prompt, and the two ways to put media in it."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from skerry.errors import RequestError
from skerry.media.inline import starts_like_audio
from skerry.request import Audio, Image, RawPrompt

MEDIA_MARKER = "<__media__>"
MAX_PROMPTS = 128

_IMAGE_ID = re.compile(r"\[img-(-?[0-9]{1,20})\]")

Part = str | int | Image | Audio


class ImageData(Struct):
    data: str
    id: int | None = None


class PromptObject(Struct):
    prompt_string: str | list[str | int]
    multimodal_data: list[str] | None = None


Prompts = str | PromptObject | list[int | str | PromptObject | list[int | str]]


def to_prompts(
    given: Prompts, image_data: Sequence[ImageData], *, reads_images: bool
) -> list[RawPrompt]:
    prompts = [_parts(each) for each in _apart(given)]
    if image_data or reads_images:  # to any other model, [img-1] is only text
        images = _by_id(image_data)
        unused = set(images)
        prompts = [list(_with_images(parts, images, unused)) for parts in prompts]
        if unused:
            number = min(unused)
            problem = f"image_data has the id {number}, but the prompt has no [img-{number}]"
            raise RequestError(problem)
    return [RawPrompt(tuple(parts)) for parts in prompts]


def _apart(given: Prompts) -> list[str | PromptObject | list[int | str]]:
    """A list is one prompt if it holds a token id, and otherwise several."""
    if not isinstance(given, list):
        return [given]
    several = [each for each in given if not isinstance(each, int)]
    if len(several) == len(given):
        if not 1 <= len(several) <= MAX_PROMPTS:
            raise RequestError(f"prompt must list 1 to {MAX_PROMPTS} prompts, not {len(several)}")
        return several
    one = [each for each in given if isinstance(each, int | str)]
    if len(one) < len(given):
        raise RequestError("prompt has token ids beside a list or an object")
    return [one]


def _parts(prompt: str | PromptObject | list[int | str]) -> Sequence[Part]:
    if not isinstance(prompt, PromptObject):
        return [prompt] if isinstance(prompt, str) else prompt
    parts, files = _parts(prompt.prompt_string), prompt.multimodal_data
    if files is None:
        return parts
    markers = sum(part.count(MEDIA_MARKER) for part in parts if isinstance(part, str))
    if markers != len(files):
        raise RequestError(
            f"multimodal_data holds {len(files)}, but prompt_string has the marker "
            f"{MEDIA_MARKER} {markers} times"
        )
    media = (Audio(file) if starts_like_audio(file) else Image(file) for file in files)
    return [piece for part in parts for piece in _with_media(part, media)]


def _with_media(part: Part, media: Iterator[Image | Audio]) -> Iterator[Part]:
    if not isinstance(part, str):
        yield part
        return
    first, *others = part.split(MEDIA_MARKER)
    yield first
    for text in others:
        yield from (next(media), text)


def _by_id(image_data: Sequence[ImageData]) -> dict[int, Image]:
    images: dict[int, Image] = {}
    for index, entry in enumerate(image_data):
        number = index if entry.id is None else entry.id
        if number in images:
            raise RequestError(f"image_data has the id {number} twice")
        images[number] = Image(entry.data)
    return images


def _with_images(
    parts: Sequence[Part], images: dict[int, Image], unused: set[int]
) -> Iterator[Part]:
    placed: set[int] = set()
    for part in parts:
        if not isinstance(part, str):
            yield part
            continue
        start = 0
        for marker in _IMAGE_ID.finditer(part):
            number = int(marker[1])
            if number not in images:
                raise RequestError(f"the prompt has {marker[0]}, but image_data has no id {number}")
            if number in placed:  # each would be decoded, in memory that the body paid for once
                raise RequestError(f"the prompt has {marker[0]} twice")
            placed.add(number)
            yield from (part[start : marker.start()], images[number])
            start = marker.end()
        yield part[start:]
    unused -= placed
