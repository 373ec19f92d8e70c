"""From a conversation or raw text to the engine's prompt. This needs no worker."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from skerry.chat import images
from skerry.chat.allowance import Allowance
from skerry.chat.encoder import PromptEncoder
from skerry.chat.fitting import Fitting
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.checkpoints.vocabulary import read_vocabulary
from skerry.media.sources import MediaPolicy
from skerry.models.processor import Processor, processor_for
from skerry.request import Message, Prompt, Request, Span


@dataclass(frozen=True)
class Draft:
    """A prompt that fits its window, in a form that takes little memory beside its tiles."""

    length: int
    trimmed_messages: int
    ids: Sequence[int]  # with one marker for each tile
    tiles: Sequence[images.Tile] = ()
    processor: Processor | None = None
    marker: int | None = None

    def prompt(self) -> Prompt:
        if self.processor is None:
            return Prompt(list(self.ids))
        length, cost = self.processor.tile_tokens, self.processor.tile_cost
        digests = (digest for digest, _ in self.tiles)
        tokens: list[int] = []
        spans = []
        for token in self.ids:
            if token == self.marker:
                spans.append(Span(len(tokens), length, next(digests), cost))
                tokens += [token] * length
            else:
                tokens.append(token)
        return Prompt(tokens, tuple(spans), dict(self.tiles))


class PromptBuilder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config
        self.vocabulary = read_vocabulary(checkpoint.folder)
        self.processor = processor_for(config)
        self._encoder = PromptEncoder(self.vocabulary, config.decoder.vocab_size, self.processor)

    @property
    def spaces_replies(self) -> bool:
        """Whether a reply's first space belongs to the chat format, and not to the answer."""
        template = self._encoder.template
        return (template is not None and template.spaces_replies) or self.vocabulary.prefixes_space

    async def build(
        self, prompt: Sequence[Message] | str, window: int, media: MediaPolicy
    ) -> Prompt:
        """The whole prompt, for a caller with no memory plan."""
        request = Request(prompt if isinstance(prompt, str) else tuple(prompt))
        with ExitStack() as held:
            draft = await self.draft(request, window, media, Allowance.unlimited(), held)
            return draft.prompt()

    async def draft(
        self,
        request: Request,
        window: int,
        media: MediaPolicy,
        allowance: Allowance,
        held: ExitStack,
    ) -> Draft:
        """Raises RequestError unless it leaves room for a reply. `held` gets the tiles' memory."""
        with ExitStack() as held_for_files:
            fitting = Fitting(self._encoder, window, media, allowance, held_for_files)
            if isinstance(request.prompt, str):
                ids = await fitting.raw(request.prompt)
                return Draft(len(ids), 0, ids)
            fitted = await fitting.chat(request.prompt, request.trim, request.sampling.max_tokens)
            trimmed = len(request.prompt) - fitted.messages
            if self.processor is None:
                return Draft(fitted.length, trimmed, fitted.ids)
            tiles = await images.cut_tiles(fitted.files, self.processor, allowance, held)
            marker = self._encoder.tokenizer.control_ids[self.processor.marker]
            return Draft(fitted.length, trimmed, fitted.ids, tiles, self.processor, marker)
