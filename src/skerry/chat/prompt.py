"""From a conversation or raw text to the engine's prompt. This needs no worker."""

import asyncio
import bisect
import itertools
import re
from collections.abc import Sequence

from skerry.chat import images
from skerry.chat.template import ChatTemplate
from skerry.chat.tokenizer import PromptTokenizer
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.checkpoints.vocabulary import read_vocabulary
from skerry.errors import ModelError, RequestError
from skerry.media.sources import MediaPolicy
from skerry.models.processor import Processor, processor_for
from skerry.request import Message, Prompt, Request, Span

_SURROGATE = re.compile("[\ud800-\udfff]")


class Draft:
    def __init__(self, prompt: Prompt) -> None:
        self.length = len(prompt.tokens)
        self.trimmed_messages = 0
        self.prompt = lambda: prompt


class PromptBuilder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.vocabulary = vocabulary = read_vocabulary(checkpoint.folder)
        self._vocab_size = checkpoint.config.decoder.vocab_size
        self._tokenizer = PromptTokenizer(vocabulary)
        self._processor = processor_for(checkpoint.config)
        marker = self._processor.marker if self._processor else ""
        if marker and marker not in self._tokenizer.control_ids:
            raise ModelError(f"the tokenizer has no special token {marker} to stand for an image")
        source = vocabulary.chat_template
        self._template = ChatTemplate(source, vocabulary.named_tokens, marker) if source else None

    @property
    def processor(self) -> Processor | None:
        return self._processor

    async def draft(self, request: Request, window: int, media: MediaPolicy, *_: object) -> "Draft":
        return Draft(await self.build(request.prompt, window, media))

    @property
    def reads_images(self) -> bool:
        return self._processor is not None

    @property
    def spaces_replies(self) -> bool:
        """Whether a reply's first space belongs to the chat format, and not to the answer."""
        by_template = self._template is not None and self._template.spaces_replies
        return by_template or self.vocabulary.prefixes_space

    async def build(
        self, prompt: Sequence[Message] | str, window: int, media: MediaPolicy
    ) -> Prompt:
        """Raises RequestError unless the prompt leaves room in the window for a reply."""
        if isinstance(prompt, str):
            return Prompt(await asyncio.to_thread(self._raw_tokens, prompt, window))
        attachments = await asyncio.to_thread(images.attachments_of, prompt)
        text = await asyncio.to_thread(self._chat_text, prompt, attachments, window)
        if self._processor is None:
            return Prompt(await asyncio.to_thread(self._chat_tokens, text, window))

        processor = self._processor
        files = [await images.read_file(attachment, media) for attachment in attachments]
        tokens, offsets = await asyncio.to_thread(self._expand, text, files, processor, window)
        tiles = await images.cut_tiles(files, processor)
        spans = tuple(
            Span(offset, processor.tile_tokens, digest, processor.tile_cost)
            for offset, (digest, _) in zip(offsets, tiles, strict=True)
        )
        return Prompt(tokens, spans, dict(tiles))

    def _raw_tokens(self, text: str, window: int) -> list[int]:
        if not text:
            raise RequestError("the prompt is empty", param="prompt")
        _check_unicode(text, "the prompt", "prompt")
        tokens = self._with_bos(self._encode(text, window, "prompt"))
        _check_room(len(tokens), window, "prompt")
        return tokens

    def _chat_tokens(self, text: str, window: int) -> list[int]:
        """No BOS is added: a text model's template writes its own, if the model wants one."""
        tokens = self._encode(text, window, "messages")
        _check_room(len(tokens), window, "messages")
        return tokens

    def _chat_text(
        self, messages: Sequence[Message], attachments: list[images.Attachment], window: int
    ) -> str:
        """The templated conversation, with one marker for each image."""
        if not messages:
            raise RequestError("messages is empty", param="messages")
        processor = self._processor
        if processor:
            least = len(attachments) * processor.tile_tokens
            _check_room(least, window, "messages", exact=False)
            messages = [images.place_at_markers(each, processor.marker) for each in messages]
        elif attachments:
            raise RequestError(
                f"{attachments[0].name} can't be used: this model reads only text, not images",
                param="messages",
            )
        messages = [self._shielded(each, position) for position, each in enumerate(messages, 1)]
        text = self._render(messages)
        if processor and (placed := text.count(processor.marker)) != len(attachments):
            if placed > len(attachments):
                fault = f"places {placed} images, but the messages hold {len(attachments)}"
            else:
                fault = f"leaves out {attachments[self._first_lost(messages, processor)].name}"
            raise RequestError(f"the model's chat template {fault}", param="messages")
        return text

    def _shielded(self, message: Message, position: int) -> Message:
        parts = list(message.parts)
        for index, part in enumerate(parts):
            if isinstance(part, str):
                _check_unicode(part, f"message {position}", "messages")
                parts[index] = self._tokenizer.shield(part)
        return Message(message.role, tuple(parts))

    def _render(self, messages: Sequence[Message]) -> str:
        if self._template is None:
            raise RequestError(
                "this model has no chat template, so it can only continue a raw prompt",
                param="messages",
            )
        try:
            return self._template.render(messages)
        except RequestError as error:  # it may quote a message
            raise RequestError(self._tokenizer.unshield(str(error)), param=error.param) from None

    def _first_lost(self, messages: Sequence[Message], processor: Processor) -> int:
        def loses_one_up_to(index: int) -> bool:
            text = self._render(images.with_first_images(messages, index + 1))
            return text.count(processor.marker) <= index

        count = len(images.attachments_of(messages))
        return bisect.bisect_left(range(count), True, key=loses_one_up_to)

    def _expand(
        self, text: str, files: list[images.ImageFile], processor: Processor, window: int
    ) -> tuple[list[int], list[int]]:
        """The final tokens, and the offset of each tile in them."""
        layouts = [processor.layout(*file.size) for file in files]
        pieces = zip(text.split(processor.marker), [*layouts, ""], strict=True)
        text = "".join(itertools.chain.from_iterable(pieces))
        brief = self._with_bos(self._encode(text, window, "messages"))
        marker = self._tokenizer.control_ids[processor.marker]
        growth = brief.count(marker) * (processor.tile_tokens - 1)
        _check_room(len(brief) + growth, window, "messages")
        tokens: list[int] = []
        offsets = []
        for token in brief:
            if token == marker:
                offsets.append(len(tokens))
                tokens += [marker] * processor.tile_tokens
            else:
                tokens.append(token)
        return tokens, offsets

    def _encode(self, text: str, window: int, param: str) -> list[int]:
        _check_room(self._tokenizer.fewest_tokens(text), window, param, exact=False)
        tokens = self._tokenizer.encode(text)
        if not tokens:
            raise RequestError("the prompt comes to no tokens", param=param)
        if (highest := max(tokens)) >= self._vocab_size:
            spelling = self.vocabulary.bytes_of(highest).decode(errors="replace")
            raise RequestError(f"the model has no embedding for token {spelling!r}", param=param)
        return tokens

    def _with_bos(self, tokens: list[int]) -> list[int]:
        bos = self.vocabulary.bos
        return tokens if bos is None or tokens[0] == bos else [bos, *tokens]


def _check_unicode(text: str, name: str, param: str) -> None:
    if found := _SURROGATE.search(text):
        raise RequestError(
            f"{name} is not valid Unicode: it holds the lone surrogate U+{ord(found[0]):X}",
            param=param,
        )


def _check_room(tokens: int, window: int, param: str, *, exact: bool = True) -> None:
    if tokens >= window:
        raise RequestError(
            f"the prompt takes {'' if exact else 'at least '}{tokens} tokens, "
            f"which leaves no room for a reply in the context window of {window}",
            param=param,
            code="context_length_exceeded",
        )
