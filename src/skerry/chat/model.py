"""A running model, as every door sees it: a request in, a stream of events out."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial

from skerry.chat import costs
from skerry.chat.allowance import Allowance
from skerry.chat.loading import load_beside
from skerry.chat.prompt import PromptBuilder
from skerry.chat.reply import Reply
from skerry.chat.sampling import check_sampling, sampler_settings
from skerry.chat.shares import divide
from skerry.chat.stops import StopString
from skerry.chat.token_tools import TokenTools
from skerry.checkpoints.config import ModelConfig
from skerry.errors import BusyError
from skerry.media.sources import MediaPolicy
from skerry.options import ModelOptions
from skerry.request import Message, Request, Sampling
from skerry.worker.process import WorkerProcess
from skerry.worker.supervisor import Supervisor

QUEUE_LIMIT = 128
_LONGEST_OPEN_REPLY = 32_768  # tokens, with no max_tokens
_SHORTEST_CAP = 256  # tokens: a reply that memory would cut shorter is refused


class ChatModel:
    def __init__(
        self,
        name: str,
        options: ModelOptions,
        config: ModelConfig,
        prompts: PromptBuilder,
        supervisor: Supervisor,
        media: MediaPolicy,
    ) -> None:
        self.name = name
        self.options = options
        self.context_length = supervisor.plan.context_length
        self.reads_images = prompts.senses.image is not None
        self.reads_audio = prompts.senses.audio is not None
        template = prompts.encoder.template
        self.chat_template = template.source if template else None
        self.named_tokens = prompts.vocabulary.named_tokens
        self.supervisor = supervisor
        self.allowance = Allowance(divide(supervisor.plan, prompts.senses), supervisor)
        self.max_body_bytes = self.allowance.shares.max_body_bytes
        self.queue_limit = QUEUE_LIMIT
        self.queued = 0  # requests being received, and replies that have not ended
        self._config = config
        self._prompts = prompts
        self._tools = TokenTools(prompts.encoder, self.allowance)
        self._media = media

    @classmethod
    async def start(
        cls,
        model: str,
        options: ModelOptions,
        media: MediaPolicy,
        early: WorkerProcess | None = None,
    ) -> "ChatModel":
        """Raises ModelError, and then leaves no worker behind. `early` is from `head_start`."""
        start = partial(Supervisor.start, early=early)
        checkpoint, prompts, supervisor = await load_beside(start, model, options)
        return cls(model, options, checkpoint.config, prompts, supervisor, media)

    @asynccontextmanager
    async def receiving(self, body_bytes: int) -> AsyncIterator[None]:
        """Waits for memory for a body. Read, parse and submit it inside, and then drop it."""
        if self.queued >= self.queue_limit:
            raise BusyError(f"the queue is full, with {self.queued} requests under way")
        with ExitStack() as held:
            self._join_queue(held)
            await self.allowance.take_for_body(held, body_bytes)
            yield

    async def submit(self, request: Request) -> Reply:
        """Any RequestError is raised here. The reply holds memory until it ends or is closed."""
        asked, vocabulary = request.sampling, self._prompts.vocabulary
        check_sampling(asked, self._config.decoder.vocab_size)
        with ExitStack() as held:
            draft = await self._prompts.draft(
                request, self.context_length, self._media, self.allowance, held
            )
            room = self._room_for_reply(asked, draft.length)
            settings = sampler_settings(request, self._config, vocabulary.eos, room)
            await self.allowance.take(
                held,
                self.allowance.replies,
                costs.reply(asked, draft.length, settings.max_tokens),
                f"a reply of {settings.max_tokens} tokens with this n and these logprobs",
            )
            stops = await asyncio.to_thread(_stop_strings, asked) if asked.stop else []
            prompt = draft.prompt()
            held.callback(prompt.media.clear)  # a caller may keep the reply after its end
            ticket = self.supervisor.submit(prompt, settings, asked.n)
            self._join_queue(held)
            drop_space = isinstance(request.prompt, tuple) and self._prompts.spaces_replies
            return Reply(
                ticket,
                vocabulary,
                stops,
                drop_first_space=drop_space,
                trimmed_messages=draft.trimmed_messages,
                on_end=held.pop_all().close,
            )

    async def tokenize(self, text: str, *, add_special: bool, parse_special: bool) -> list[int]:
        """`add_special` puts BOS first, if the model has one. `parse_special` is for controls."""
        return await self._tools.tokenize(
            text, add_special=add_special, parse_special=parse_special
        )

    async def detokenize(self, ids: Sequence[int]) -> str:
        """Every token as it is spelt: control tokens and a first space too."""
        return await self._tools.detokenize(ids)

    def token_bytes(self, token: int) -> bytes:
        return self._prompts.vocabulary.bytes_of(token)

    async def render(self, messages: Sequence[Message], media_marker: str) -> str:
        """The chat's prompt as text, with the marker for each image or clip. None is read."""
        return await self._tools.render(messages, media_marker)

    async def close(self) -> None:
        await self.supervisor.close()

    def _room_for_reply(self, asked: Sampling, prompt_tokens: int) -> int:
        """A reply's memory is set aside at its start, so an open one must leave some for others."""
        room = self.context_length - prompt_tokens
        if asked.max_tokens is not None:
            return room
        capacity, longest = self.allowance.replies.capacity, min(room, _LONGEST_OPEN_REPLY)
        share = max(capacity // 8, longest * costs.OUTPUT_TOKEN)
        spare = min(share, capacity - costs.reply(asked, prompt_tokens, 0))
        affordable = min(spare // costs.output_step(asked), longest)
        return min(room, max(affordable, _SHORTEST_CAP, asked.min_tokens or 0))

    def _join_queue(self, held: ExitStack) -> None:
        self.queued += 1
        held.callback(self._leave_queue)

    def _leave_queue(self) -> None:
        self.queued -= 1


def _stop_strings(asked: Sampling) -> list[StopString]:
    return [StopString(text) for text in asked.stop]
