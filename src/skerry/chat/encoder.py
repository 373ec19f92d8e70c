"""From text or messages to token ids. It all runs on a thread, on input of a checked size."""

import bisect
import itertools
import re
from array import array
from collections.abc import Mapping, Sequence

from skerry.chat import images
from skerry.chat.template import ChatTemplate
from skerry.chat.tokenizer import PromptTokenizer
from skerry.checkpoints.vocabulary import Vocabulary
from skerry.errors import ModelError, RequestError
from skerry.models.processor import Processor
from skerry.request import Message

_SURROGATE = re.compile("[\ud800-\udfff]")


class PromptEncoder:
    """Its ids come packed, since a request may wait a long time for memory for its reply."""

    def __init__(
        self, vocabulary: Vocabulary, vocab_size: int, processor: Processor | None
    ) -> None:
        self.tokenizer = PromptTokenizer(vocabulary)
        self.processor = processor
        marker = processor.marker if processor else ""
        if marker and marker not in self.tokenizer.control_ids:
            raise ModelError(f"the tokenizer has no special token {marker} to stand for an image")
        source = vocabulary.chat_template
        self.template = ChatTemplate(source, vocabulary.named_tokens, marker) if source else None
        self._vocabulary = vocabulary
        self._vocab_size = vocab_size

    def raw(self, text: str) -> Sequence[int]:
        if not text:
            raise RequestError("the prompt is empty", param="prompt")
        _check_unicode(text, "the prompt", "prompt")
        return array("i", self._with_bos(self._encode(text, "prompt")))

    def chat(
        self, numbered: Mapping[int, Message], files: Sequence[images.ImageFile]
    ) -> Sequence[int]:
        """With one marker for each tile. Messages are keyed by their place in the request."""
        processor = self.processor
        if processor:
            marker = processor.marker
            numbered = {key: images.place_at_markers(m, marker) for key, m in numbered.items()}
        messages = [self._shielded(each, position) for position, each in numbered.items()]
        text = self._render(messages)
        if processor is None:  # a text model's template writes its own BOS, if it wants one
            return array("i", self._encode(text, "messages"))

        if (placed := text.count(processor.marker)) != len(files):
            if placed > len(files):
                fault = f"places {placed} images, but the messages hold {len(files)}"
            else:
                fault = f"leaves out {files[self._first_lost(messages, processor)].name}"
            raise RequestError(f"the model's chat template {fault}", param="messages")
        layouts = [processor.layout(*file.header.size) for file in files]
        pieces = zip(text.split(processor.marker), [*layouts, ""], strict=True)
        text = "".join(itertools.chain.from_iterable(pieces))
        return array("i", self._with_bos(self._encode(text, "messages")))

    def _shielded(self, message: Message, position: int) -> Message:
        parts = list(message.parts)
        for index, part in enumerate(parts):
            if isinstance(part, str):
                _check_unicode(part, f"message {position}", "messages")
                parts[index] = self.tokenizer.shield(part)
        return Message(message.role, tuple(parts))

    def _render(self, messages: Sequence[Message]) -> str:
        if self.template is None:
            raise RequestError(
                "this model has no chat template, so it can only continue a raw prompt",
                param="messages",
            )
        try:
            return self.template.render(messages)
        except RequestError as error:  # it may quote a message
            raise RequestError(self.tokenizer.unshield(str(error)), param=error.param) from None

    def _first_lost(self, messages: Sequence[Message], processor: Processor) -> int:
        def loses_one_up_to(index: int) -> bool:
            text = self._render(images.with_first_images(messages, index + 1))
            return text.count(processor.marker) <= index

        count = len(images.attachments_of(messages))
        return bisect.bisect_left(range(count), True, key=loses_one_up_to)

    def _encode(self, text: str, param: str) -> list[int]:
        tokens = self.tokenizer.encode(text)
        if not tokens:
            raise RequestError("the prompt comes to no tokens", param=param)
        if (highest := max(tokens)) >= self._vocab_size:
            spelling = self._vocabulary.bytes_of(highest).decode(errors="replace")
            raise RequestError(f"the model has no embedding for token {spelling!r}", param=param)
        return tokens

    def _with_bos(self, tokens: list[int]) -> list[int]:
        bos = self._vocabulary.bos
        return tokens if bos is None or tokens[0] == bos else [bos, *tokens]


def _check_unicode(text: str, name: str, param: str) -> None:
    if found := _SURROGATE.search(text):
        raise RequestError(
            f"{name} is not valid Unicode: it holds the lone surrogate U+{ord(found[0]):X}",
            param=param,
        )
