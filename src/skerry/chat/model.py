"""A running model, as every door sees it: a request in, a stream of events out."""

import asyncio
import threading
from concurrent.futures import Future
from pathlib import Path

from skerry.chat.prompt import PromptBuilder
from skerry.chat.reply import Reply
from skerry.chat.sampling import check_sampling, sampler_settings
from skerry.chat.stops import StopString
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.checkpoints.config import ModelConfig
from skerry.checkpoints.hub import find_model
from skerry.media.sources import MediaPolicy
from skerry.options import ModelOptions
from skerry.request import Request, Sampling
from skerry.worker.supervisor import Supervisor


class ChatModel:
    def __init__(
        self,
        name: str,
        config: ModelConfig,
        prompts: PromptBuilder,
        supervisor: Supervisor,
        media: MediaPolicy,
    ) -> None:
        self.name = name
        self.context_length = supervisor.context_length
        self.reads_images = prompts.reads_images
        self.supervisor = supervisor
        self._config = config
        self._prompts = prompts
        self._media = media

    @classmethod
    async def start(cls, model: str, options: ModelOptions, media: MediaPolicy) -> "ChatModel":
        """Raises ModelError, and then leaves no worker behind."""
        checkpoint = Checkpoint.open(await _find(model))
        worker = asyncio.create_task(Supervisor.start(checkpoint.folder, options))
        try:
            prompts = await asyncio.to_thread(PromptBuilder, checkpoint)
            return cls(model, checkpoint.config, prompts, await worker, media)
        except BaseException:
            worker.cancel()
            (outcome,) = await asyncio.gather(worker, return_exceptions=True)
            if isinstance(outcome, Supervisor):
                await outcome.close()
            raise

    async def submit(self, request: Request) -> Reply:
        """Any RequestError is raised here, before the reply begins."""
        stops = await asyncio.to_thread(self._checked_stops, request.sampling)
        prompt = await self._prompts.build(request.prompt, self.context_length, self._media)
        vocabulary = self._prompts.vocabulary
        room = self.context_length - len(prompt.tokens)
        settings = sampler_settings(request, self._config, vocabulary.eos, room)
        ticket = self.supervisor.submit(prompt, settings, request.sampling.n)
        drop_space = not isinstance(request.prompt, str) and self._prompts.spaces_replies
        return Reply(ticket, vocabulary, stops, drop_first_space=drop_space)

    async def close(self) -> None:
        await self.supervisor.close()

    def _checked_stops(self, sampling: Sampling) -> list[StopString]:
        check_sampling(sampling, self._config.decoder.vocab_size)
        return [StopString(text) for text in sampling.stop]


async def _find(model: str) -> Path:
    """On a daemon thread: Python waits for a pool's threads, so Ctrl-C would not end a download."""
    found: Future[Path] = Future()
    found.set_running_or_notify_cancel()

    def find() -> None:
        try:
            found.set_result(find_model(model))
        except Exception as error:
            found.set_exception(error)

    threading.Thread(target=find, name="skerry-download", daemon=True).start()
    return await asyncio.wrap_future(found)
