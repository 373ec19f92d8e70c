"""Fits one request's prompt to the window: the cheapest checks first, and no pixels decoded."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from skerry.chat import costs, images, limits
from skerry.chat.allowance import OUT_OF_MEMORY, Allowance, FileRoom
from skerry.chat.encoder import PromptEncoder
from skerry.chat.trimming import DoesNotFitError, choose_cut, kept_positions
from skerry.errors import RequestError
from skerry.media.sources import MediaPolicy
from skerry.request import Message

_HOW_TO_TRIM = (
    'to drop the oldest turns instead, send "truncation": "auto" or serve with --overflow trim'
)
_MESSAGE_TOKENS = 5  # about what a template puts around a message
_TEMPLATE_TOKENS = 256  # and what it may add once, such as a default system message
_COUNTED_PAST_WINDOW = 50_000  # tokens, so that a refusal can say by how much


class Fitted(NamedTuple):
    ids: Sequence[int]  # with one marker for each tile
    length: int  # once the tiles are expanded
    messages: int
    files: list[images.ImageFile]


class Fitting:
    def __init__(
        self,
        encoder: PromptEncoder,
        window: int,
        media: MediaPolicy,
        allowance: Allowance,
        held: ExitStack,
    ) -> None:
        self._encoder = encoder
        self._window = window
        self._media = media
        self._allowance = allowance
        self._room = FileRoom(allowance, held)
        self._files: dict[str, images.ImageFile] = {}  # by name: each is read once
        held.callback(self._files.clear)

    async def raw(self, text: str) -> Sequence[int]:
        cost = await self._tokenising_cost([text], 0, "prompt")
        ids = await self._allowance.tokenise(cost, partial(self._encoder.raw, text))
        limits.check_window(len(ids), self._window, "prompt")
        return ids

    async def chat(self, messages: Sequence[Message], trim: bool, max_tokens: int | None) -> Fitted:
        limits.check_parts(messages)
        attachments = images.attachments_of(messages)
        if attachments and self._encoder.processor is None:
            raise RequestError(
                f"{attachments[0].name} can't be used: this model reads only text, not images",
                param="messages",
            )
        if trim:
            return await self._trimmed(messages, attachments, max_tokens)
        try:
            return await self._from(0, messages, attachments)
        except RequestError as error:
            if error.code != limits.TOO_LONG:
                raise
            message = f"{error}; {_HOW_TO_TRIM}"
            raise RequestError(message, param=error.param, code=error.code) from None

    async def _trimmed(
        self,
        messages: Sequence[Message],
        attachments: list[images.Attachment],
        max_tokens: int | None,
    ) -> Fitted:
        limits.check_characters(sum(map(len, _texts(messages))), "messages")
        weights = await self._allowance.tokenise(costs.COUNTING, partial(self._weigh, messages))
        measured: dict[int, Fitted] = {}

        async def measure(cut: int) -> int:
            if cut not in measured:
                try:
                    measured[cut] = await self._from(cut, messages, attachments)
                except RequestError as error:
                    if error.code in (limits.TOO_LONG, limits.TOO_MANY_IMAGES, OUT_OF_MEMORY):
                        raise DoesNotFitError from None
                    raise
            return measured[cut].length

        cut = await choose_cut(messages, weights, self._window, max_tokens, measure)
        return measured.get(cut) or await self._from(cut, messages, attachments)

    def _weigh(self, messages: Sequence[Message]) -> list[int]:
        """Every image weighs as a 4:3 photo, so that those long gone need not be read at all."""
        photo, count = 0, self._encoder.tokenizer.count
        if processor := self._encoder.processor:
            photo = processor.layout(4000, 3000).count(processor.marker) * processor.tile_tokens
        return [
            _MESSAGE_TOKENS
            + sum(count(p, self._window) if isinstance(p, str) else photo for p in each.parts)
            for each in messages
        ]

    async def _from(
        self, cut: int, messages: Sequence[Message], attachments: list[images.Attachment]
    ) -> Fitted:
        """The prompt for what a cut keeps."""
        kept = {index + 1: messages[index] for index in kept_positions(messages, cut)}
        attachments = [each for each in attachments if each.position in kept]
        processor = self._encoder.processor
        least = len(attachments) * processor.tile_tokens if processor else 0
        limits.check_window(max(least, len(kept)), self._window, "messages", "at least ")
        limits.check_images(len(attachments))
        around = _TEMPLATE_TOKENS + _MESSAGE_TOKENS * len(kept) + least
        cost = await self._tokenising_cost(_texts(list(kept.values())), around, "messages")
        # What a later cut would keep is read first, so a cut that runs out of room leaves it some.
        for each in sorted(
            attachments, key=lambda a: (kept[a.position].role != "system", -a.position)
        ):
            await self._read(each)
        files = [self._files[each.name] for each in attachments]
        ids = await self._allowance.tokenise(cost, partial(self._encoder.chat, kept, files))
        length = len(ids)
        if processor:
            marker = self._encoder.tokenizer.control_ids[processor.marker]
            length += ids.count(marker) * (processor.tile_tokens - 1)
        limits.check_window(length, self._window, "messages")
        return Fitted(ids, length, len(kept), files)

    async def _read(self, attachment: images.Attachment) -> None:
        if attachment.name not in self._files:
            self._files[attachment.name] = await images.read_file(
                attachment, self._media, self._allowance, self._room.grow
            )

    async def _tokenising_cost(self, texts: Sequence[str], around: int, param: str) -> int:
        """Refuses text that is far too long. `around` is the tokens that will be added to it."""
        tokenizer, window = self._encoder.tokenizer, self._window
        characters = sum(map(len, texts))
        limits.check_window(tokenizer.fewest_tokens(characters), window, param, "at least ")
        limits.check_characters(characters, param)
        size = sum(len(text) if text.isascii() else 4 * len(text) for text in texts)
        if size <= costs.PIECE_CHARACTERS:
            tokens = size
        else:
            enough = window + _COUNTED_PAST_WINDOW
            counting = partial(_count, tokenizer.count, texts, enough)
            tokens, size = await self._allowance.tokenise(costs.COUNTING, counting)
            if tokens >= enough:
                limits.check_window(tokens, window, param, "at least ")
        cost = costs.tokenising(size, tokens + around)
        if cost > self._allowance.tokenising.capacity:
            limits.check_window(tokens + max(around - _TEMPLATE_TOKENS, 0), window, param, "about ")
        return cost


def _texts(messages: Sequence[Message]) -> list[str]:
    return [part for each in messages for part in each.parts if isinstance(part, str)]


def _count(count: Callable[[str, int], int], texts: Sequence[str], enough: int) -> tuple[int, int]:
    """Tokens and UTF-8 bytes, as far as `enough` tokens."""
    tokens = size = 0
    for text in texts:
        tokens += count(text, enough - tokens)
        if tokens >= enough:
            break
        size += len(text) if text.isascii() else len(text.encode(errors="replace"))
    return tokens, size
