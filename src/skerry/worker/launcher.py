"""Starts each worker of a model, and decides when its GPU is no longer worth trying."""

import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from msgspec.structs import replace

from skerry.checkpoints.files import ModelFiles
from skerry.engine.plan import FrontNeeds, Plan
from skerry.errors import ModelError
from skerry.options import ModelOptions
from skerry.worker import wire
from skerry.worker.process import WorkerLostError, WorkerProcess

REPEAT_SECONDS = 600.0  # a GPU's fault this soon after its last is a repeat
_SHORTEST_CALL = 32

_log = logging.getLogger("skerry")

Started = tuple[WorkerProcess, wire.Ready]


@asynccontextmanager
async def head_start() -> AsyncIterator[WorkerProcess]:
    """A first worker, which does its imports while the front does its own in this block.

    It outlives the block, unless that fails.
    """
    try:
        worker = await WorkerProcess.start()
    except WorkerLostError as loss:
        raise ModelError(str(loss)) from None
    async with _ended_on_failure(worker):
        yield worker


async def make_plan(files: ModelFiles, options: ModelOptions, needs: Awaitable[FrontNeeds]) -> Plan:
    try:
        async with _new_worker(files, options) as worker:
            planned = await worker.ask(wire.MakePlan(await needs), wire.Planned)
            await worker.end()
    except WorkerLostError as loss:
        raise ModelError(str(loss)) from None
    return planned.plan


class Launcher:
    plan: Plan  # from the first start on

    def __init__(self, files: ModelFiles, options: ModelOptions) -> None:
        self.fallback: str | None = None  # why the CPU does a GPU's work
        self._files = files
        self._options = options
        self._last_fault: float | None = None
        self._repeated: WorkerLostError | None = None

    async def start_first(
        self, needs: Awaitable[FrontNeeds], early: WorkerProcess | None
    ) -> Started:
        """Raises ModelError, and then leaves no worker behind."""
        gpu = None
        try:
            try:
                async with _new_worker(self._files, self._options, early) as worker:
                    front = await needs
                    self.plan = (await worker.ask(wire.MakePlan(front), wire.Planned)).plan
                    gpu = self.plan.gpu
                    return worker, await worker.ask(wire.Load(self.plan), wire.Ready)
            except WorkerLostError as loss:
                if not gpu or self._options.device != "auto":
                    raise
                reason = f"{gpu.label} failed to start ({loss})"
                return await self._move_to_cpu(front, self._options.ctx_size, reason)
        except WorkerLostError as loss:
            raise ModelError(str(loss)) from None

    def note_loss(self, loss: WorkerLostError, *, no_token_since_last: bool = False) -> None:
        """With a GPU, all but a lack of the host's memory is put down to it or to its driver."""
        gpu, now = self.plan.gpu, time.monotonic()
        if not gpu or loss.out_of_memory:
            return
        if self._last_fault and (no_token_since_last or now - self._last_fault < REPEAT_SECONDS):
            self._repeated = loss
        self._last_fault = now
        # In case it was the watchdog.
        shorter = replace(gpu, call_tokens=max(gpu.call_tokens // 4, _SHORTEST_CALL))
        self.plan = replace(self.plan, gpu=shorter)

    async def start_another(self, step_tokens: int) -> Started:
        """With the same plan, whatever is free now, unless the CPU is to take over."""
        plan, repeated, self._repeated = self.plan, self._repeated, None
        if plan.gpu and repeated:
            # The front has divided its allowance, and has told clients the window.
            allowance = plan.requests
            front = FrontNeeds(resident=plan.front, least=allowance, wanted=allowance, per_token=0)
            try:
                return await self._move_to_cpu(
                    front, plan.context_length, f"{plan.gpu.label} failed again ({repeated})"
                )
            except WorkerLostError as loss:
                _log.warning("staying on the GPU, as %s", loss)
        async with _new_worker(self._files, self._options) as worker:
            return worker, await worker.ask(wire.Load(plan, step_tokens), wire.Ready)

    async def _move_to_cpu(self, front: FrontNeeds, window: int | None, reason: str) -> Started:
        options = replace(self._options, device="cpu", ctx_size=window)
        try:
            async with _new_worker(self._files, options) as worker:
                plan = (await worker.ask(wire.MakePlan(front), wire.Planned)).plan
                ready = await worker.ask(wire.Load(plan), wire.Ready)
        except WorkerLostError as loss:
            raise WorkerLostError(f"{reason}, and the CPU can't take over: {loss}") from None
        self.plan, self._options = plan, options
        self.fallback = f"running on the CPU, as {reason}"
        _log.warning("%s", self.fallback)
        return worker, ready


@asynccontextmanager
async def _new_worker(
    files: ModelFiles, options: ModelOptions, early: WorkerProcess | None = None
) -> AsyncIterator[WorkerProcess]:
    """It outlives the block, unless that fails."""
    worker = early or await WorkerProcess.start()
    async with _ended_on_failure(worker):
        projector = os.fsencode(files.projector) if files.projector else None
        worker.send(wire.Open(os.fsencode(files.model), projector, options))
        yield worker


@asynccontextmanager
async def _ended_on_failure(worker: WorkerProcess) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await worker.end()
        raise
