"""The front's part of starting a model, or of only planning for one."""

import asyncio
import importlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from skerry.chat.images import largest_image_pixels
from skerry.chat.prompt import PromptBuilder
from skerry.chat.shares import divide, front_needs
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.checkpoints.files import ModelFiles
from skerry.checkpoints.hub import find_model
from skerry.engine.plan import FrontNeeds, Plan
from skerry.options import ModelOptions
from skerry.worker.launcher import make_plan

T = TypeVar("T")


@dataclass(frozen=True)
class PlannedModel:
    plan: Plan
    max_body_bytes: int
    largest_image_pixels: int  # of a 4:3 RGB photo that is decoded whole; 0 for a text model


async def plan_model(model: str, options: ModelOptions) -> PlannedModel:
    _, prompts, plan = await load_beside(make_plan, model, options)
    shares = divide(plan, prompts.senses)
    pixels = largest_image_pixels(prompts.senses, shares.decoding)
    return PlannedModel(plan, shares.max_body_bytes, pixels)


async def load_beside(
    worker: Callable[[ModelFiles, ModelOptions, Awaitable[FrontNeeds]], Awaitable[T]],
    model: str,
    options: ModelOptions,
) -> tuple[Checkpoint, PromptBuilder, T]:
    """Loads the tokenizer while the worker starts. The worker's plan waits for it."""
    files = await _find(model, options.mmproj)
    checkpoint = await asyncio.to_thread(Checkpoint.open, files.model, files.projector)
    prompts = asyncio.create_task(asyncio.to_thread(_load_front, checkpoint, options))

    async def measure() -> FrontNeeds:
        return front_needs((await prompts).senses)

    needs = asyncio.create_task(measure())
    try:
        outcome = await worker(files, options, needs)
        return checkpoint, prompts.result(), outcome
    finally:
        needs.cancel()
        await asyncio.gather(needs, prompts, return_exceptions=True)


def _load_front(checkpoint: Checkpoint, options: ModelOptions) -> PromptBuilder:
    prompts = PromptBuilder(checkpoint, options.chat_template)
    if prompts.senses.processors:
        importlib.import_module("skerry.media.fetch")  # now, so that the plan counts its memory
    return prompts


async def _find(model: str, mmproj: str | None) -> ModelFiles:
    """On a daemon thread: Python waits for a pool's threads, so Ctrl-C would not end a download."""
    found: Future[ModelFiles] = Future()
    found.set_running_or_notify_cancel()

    def find() -> None:
        try:
            found.set_result(find_model(model, mmproj))
        except Exception as error:
            found.set_exception(error)

    threading.Thread(target=find, name="skerry-download", daemon=True).start()
    return await asyncio.wrap_future(found)
