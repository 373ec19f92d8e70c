"""A model's tokenizer and template on their own, with no reply and so no window."""

from collections.abc import Sequence
from functools import partial

from skerry.chat import attachments, costs, limits
from skerry.chat.allowance import Allowance, check_fit
from skerry.chat.encoder import PromptEncoder
from skerry.request import Message

_DECODING_COPIES = 8  # of a text's UTF-8: a growing buffer, then up to four bytes a character
_MESSAGE_BYTES = 2000  # its objects, and what a template puts around it


class TokenTools:
    def __init__(self, encoder: PromptEncoder, allowance: Allowance) -> None:
        self._encoder = encoder
        self._allowance = allowance

    async def tokenize(self, text: str, *, add_special: bool, parse_special: bool) -> list[int]:
        tokenizer, capacity = self._encoder.tokenizer, self._allowance.tokenising.capacity
        limits.check_characters(len(text), "content")
        check_fit(costs.tokenising(len(text), 0), capacity, "tokenising the text")
        tokens = size = costs.most_bytes([text])
        if size > costs.PIECE_CHARACTERS:
            enough = capacity // costs.tokenising(0, 1) + 1
            counting = partial(tokenizer.measure, [text], enough)
            tokens, size = await self._allowance.tokenise(costs.COUNTING, counting)

        def work() -> list[int]:
            limits.check_unicode(text, "the text", "content")
            ids = tokenizer.encode(text) if parse_special else tokenizer.encode_plain(text)
            bos = self._encoder.vocabulary.bos
            return [bos, *ids] if add_special and bos is not None else ids

        return await self._allowance.tokenise(costs.tokenising(size, tokens), work)

    async def detokenize(self, ids: Sequence[int]) -> str:
        vocabulary = self._encoder.vocabulary
        limits.check_token_count(len(ids))

        def measure() -> int:
            known = max(self._encoder.vocab_size, len(vocabulary.token_bytes))
            for token in (min(ids, default=0), max(ids, default=0)):
                limits.check_token(token, known, "tokens")
            return sum(map(len, map(vocabulary.bytes_of, ids)))

        def work() -> str:
            data = bytearray()  # join would take 80 bytes a token
            for token in ids:
                data += vocabulary.bytes_of(token)
            return data.decode(errors="replace")

        size = await self._allowance.tokenise(0, measure)
        return await self._allowance.tokenise(_DECODING_COPIES * size, work)

    async def render(self, messages: Sequence[Message], media_marker: str) -> str:
        limits.check_parts(messages)
        found = attachments.in_messages(messages)
        self._encoder.senses.check(found)
        texts = [part for each in messages for part in each.parts if isinstance(part, str)]
        limits.check_characters(sum(map(len, texts)), "messages")
        size = costs.most_bytes(texts) + len(found) * len(media_marker)
        return await self._allowance.tokenise(
            costs.tokenising(size, 0) + _MESSAGE_BYTES * len(messages),
            partial(self._encoder.chat_text, messages, found, media_marker),
        )
