"""Fits one request's prompt to the window: the cheapest checks first, and no media kept decoded."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from skerry.chat import costs, limits
from skerry.chat.allowance import OUT_OF_MEMORY, Allowance, FileRoom
from skerry.chat.attachments import Attachment, in_messages, in_raw_prompt
from skerry.chat.encoder import PromptEncoder
from skerry.chat.media_files import MediaFile, read_file
from skerry.chat.outline import Outline, rows_of
from skerry.chat.trimming import DoesNotFitError, choose_cut, kept_positions
from skerry.errors import RequestError
from skerry.media.sources import MediaPolicy
from skerry.request import Message, RawPrompt

_HOW_TO_TRIM = (
    'to drop the oldest turns instead, send "truncation": "auto" or serve with --overflow trim'
)
_MESSAGE_TOKENS = 5  # about what a template puts around a message
_TEMPLATE_TOKENS = 256  # and what it may add once, such as a default system message
_COUNTED_PAST_WINDOW = 50_000  # tokens, so that a refusal can say by how much


class Fitted(NamedTuple):
    outline: Outline
    length: int
    files: list[MediaFile]  # in the prompt's order
    trimmed_messages: int = 0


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
        self._senses = encoder.senses
        self._window = window
        self._media = media
        self._allowance = allowance
        self._room = FileRoom(allowance, held)
        self._files: dict[str, MediaFile] = {}  # by name: each is read once
        held.callback(self._files.clear)

    async def raw(self, prompt: RawPrompt) -> Fitted:
        if (ids := len(prompt.parts) - limits.MAX_PARTS) >= self._window:  # before any loop
            limits.check_window(ids, self._window, "prompt", "at least ")
        others = [part for part in prompt.parts if not isinstance(part, int)]
        limits.check_raw_parts(len(others))
        ids = len(prompt.parts) - len(others)
        texts = [part for part in others if isinstance(part, str)]
        attachments = in_raw_prompt(others)
        self._senses.check(attachments)
        least = ids + self._senses.fewest_tokens(attachments)
        limits.check_window(least, self._window, "prompt", "at least " if others else "")
        limits.check_attachments(attachments, "prompt")
        cost = await self._tokenising_cost(texts, ids, "prompt")
        cost = await self._read(attachments, cost, "prompt")
        files = [self._files[each.name] for each in attachments]
        outline = await self._allowance.tokenise(cost, partial(self._encoder.raw, prompt, files))
        limits.check_window(length := outline.length, self._window, "prompt")
        return Fitted(outline, length, files)

    async def chat(self, messages: Sequence[Message], trim: bool, max_tokens: int | None) -> Fitted:
        limits.check_parts(messages)
        attachments = in_messages(messages)
        self._senses.check(attachments)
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
        attachments: list[Attachment],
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
                    if error.code in (limits.TOO_LONG, OUT_OF_MEMORY, *limits.TOO_MANY.values()):
                        raise DoesNotFitError from None
                    raise
            return measured[cut].length

        cut = await choose_cut(messages, weights, self._window, max_tokens, measure)
        return measured.get(cut) or await self._from(cut, messages, attachments)

    def _weigh(self, messages: Sequence[Message]) -> list[int]:
        """Media weigh as typical ones do, so that those long gone need not be read at all."""
        typical, count = self._senses.typical_tokens(), self._encoder.tokenizer.count
        return [
            _MESSAGE_TOKENS
            + sum(
                count(part, self._window) if isinstance(part, str) else typical[type(part)]
                for part in each.parts
            )
            for each in messages
        ]

    async def _from(
        self, cut: int, messages: Sequence[Message], attachments: list[Attachment]
    ) -> Fitted:
        """The prompt for what a cut keeps."""
        kept = {index + 1: messages[index] for index in kept_positions(messages, cut)}
        attachments = [each for each in attachments if each.position in kept]
        least = self._senses.fewest_tokens(attachments)
        limits.check_window(max(least, len(kept)), self._window, "messages", "at least ")
        limits.check_attachments(attachments, "messages")
        around = _TEMPLATE_TOKENS + _MESSAGE_TOKENS * len(kept)
        cost = await self._tokenising_cost(_texts(list(kept.values())), around, "messages")
        # What a later cut would keep is read first, so a cut that runs out of room leaves it some.
        by_need = sorted(
            attachments, key=lambda a: (kept[a.position].role != "system", -a.position)
        )
        cost = await self._read(by_need, cost, "messages")
        files = [self._files[each.name] for each in attachments]
        encoding = partial(self._encoder.chat, kept, files)
        outline, files = await self._allowance.tokenise(cost, encoding)
        limits.check_window(length := outline.length, self._window, "messages")
        return Fitted(outline, length, files, len(messages) - len(kept))

    async def _read(self, attachments: Sequence[Attachment], cost: int, param: str) -> int:
        """Stops at media that are far too long. Returns the cost of tokenising with them added."""
        rows = 0
        for each in attachments:
            if each.name not in self._files:
                self._files[each.name] = await read_file(
                    each, self._senses, self._media, self._allowance, self._room.grow
                )
            layout = self._files[each.name].layout
            rows += rows_of(layout)
            cost += costs.laying_out(layout)
            too_costly = cost > self._allowance.tokenising.capacity
            if too_costly or rows >= self._window + _COUNTED_PAST_WINDOW:
                limits.check_window(rows, self._window, param, "at least ")
        return cost

    async def _tokenising_cost(self, texts: Sequence[str], around: int, param: str) -> int:
        """Refuses text that is far too long. `around` is the tokens that will be added to it."""
        tokenizer, window = self._encoder.tokenizer, self._window
        characters = sum(map(len, texts))
        limits.check_window(tokenizer.fewest_tokens(characters), window, param, "at least ")
        limits.check_characters(characters, param)
        size = costs.most_bytes(texts)
        if size <= costs.PIECE_CHARACTERS:
            tokens = size
        else:
            enough = window + _COUNTED_PAST_WINDOW
            counting = partial(tokenizer.measure, texts, enough)
            tokens, size = await self._allowance.tokenise(costs.COUNTING, counting)
            if tokens >= enough:
                limits.check_window(tokens, window, param, "at least ")
        cost = costs.tokenising(size, tokens + around)
        if cost > self._allowance.tokenising.capacity:
            limits.check_window(tokens + max(around - _TEMPLATE_TOKENS, 0), window, param, "about ")
        return cost


def _texts(messages: Sequence[Message]) -> list[str]:
    return [part for each in messages for part in each.parts if isinstance(part, str)]
