"""The front's hold on one worker process. Everything here runs on the event loop."""

import asyncio
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from skerry import system
from skerry.errors import EngineError, ModelError
from skerry.options import ModelOptions
from skerry.request import Prompt, Sampled, SamplerSettings, Submission
from skerry.worker import wire

# numpy would start a spinning thread for each core, for linear algebra that is never called.
_WORKER_VARIABLES = {"OPENBLAS_NUM_THREADS": "1"}


class Ticket:
    """One request's tokens, as an async iterator that ends when its last choice has."""

    def __init__(self, submission: Submission, cancel: Callable[[int, list[int]], None]) -> None:
        self.submission = submission
        self._cancel = cancel
        self._unread = set(submission.outputs)
        self._arrived: asyncio.Queue[Sampled | EngineError] = asyncio.Queue()

    def __aiter__(self) -> "Ticket":
        return self

    async def __anext__(self) -> Sampled:
        while self._unread:
            item = await self._arrived.get()
            if isinstance(item, EngineError):
                raise item
            if item.choice in self._unread:
                if item.finish:
                    self._unread.remove(item.choice)
                return item
        raise StopAsyncIteration

    def end_choice(self, choice: int) -> None:
        """No more tokens of this choice are made or handed out."""
        self._unread.discard(choice)
        if self.submission.outputs.pop(choice, None) is not None:
            self._cancel(self.submission.request, [choice])

    def close(self) -> None:
        for choice in list(self._unread):
            self.end_choice(choice)

    def deliver(self, item: Sampled | EngineError) -> None:
        outputs = self.submission.outputs
        if isinstance(item, EngineError):
            outputs.clear()
        elif item.finish:
            outputs.pop(item.choice, None)
        elif item.choice in outputs:
            outputs[item.choice].append(item.token)
        self._arrived.put_nowait(item)


class Supervisor:
    def __init__(self, process: asyncio.subprocess.Process, ready: wire.Ready) -> None:
        self.context_length = ready.context_length
        self.backend = ready.backend
        self.encoded = 0  # pieces of media that went through the encoder
        self.failure: str | None = None  # why no request can be served
        self._process = process
        self._tickets: dict[int, Ticket] = {}
        self._request_ids = itertools.count()
        self._listener = asyncio.create_task(self._listen())

    @classmethod
    async def start(cls, folder: Path, options: ModelOptions) -> "Supervisor":
        pipe = asyncio.subprocess.PIPE
        command = (sys.executable, "-P", "-m", "skerry.worker.main")
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=pipe,
            stdout=pipe,
            env=os.environ | _WORKER_VARIABLES,
            **system.own_process_group(),
        )
        try:
            _send(process, wire.Load(os.fsencode(folder), options))
            match await _receive(process):
                case wire.Ready() as ready:
                    return cls(process, ready)
                case wire.LoadFailed(message):
                    raise ModelError(message)
            raise ModelError(f"the worker exited with status {await process.wait()} while loading")
        except BaseException:
            await _end(process)
            raise

    @property
    def active_requests(self) -> int:
        return len(self._tickets)

    def submit(self, prompt: Prompt, settings: SamplerSettings, choices: int) -> Ticket:
        if self.failure:
            raise EngineError(self.failure)
        outputs: dict[int, list[int]] = {choice: [] for choice in range(choices)}
        submission = Submission(next(self._request_ids), prompt, settings, outputs)
        ticket = self._tickets[submission.request] = Ticket(submission, self._cancel)
        _send(self._process, wire.Submit(submission))
        return ticket

    async def close(self) -> None:
        self.failure = "the model was closed"
        await _end(self._process)
        await self._listener

    def _cancel(self, request: int, choices: list[int]) -> None:
        _send(self._process, wire.Cancel(request, choices))
        self._forget_if_done(request)

    def _forget_if_done(self, request: int) -> None:
        if not self._tickets[request].submission.outputs:
            del self._tickets[request]

    async def _listen(self) -> None:
        while isinstance(step := await _receive(self._process), wire.Stepped):
            self.encoded += step.encoded
            for token in step.tokens:
                if ticket := self._tickets.get(token.request):
                    ticket.deliver(token)
                    self._forget_if_done(token.request)
        status = await self._process.wait()
        self.failure = self.failure or f"the worker exited with status {status}"
        for ticket in self._tickets.values():
            ticket.deliver(EngineError(self.failure))
        self._tickets.clear()


def _send(process: asyncio.subprocess.Process, message: wire.ToWorker) -> None:
    assert process.stdin
    process.stdin.write(wire.frame(message))


async def _receive(process: asyncio.subprocess.Process) -> wire.ToFront | None:
    """None once the worker has gone."""
    assert process.stdout
    try:
        (length,) = wire.LENGTH.unpack(await process.stdout.readexactly(wire.LENGTH.size))
        return wire.front_decoder.decode(await process.stdout.readexactly(length))
    except asyncio.IncompleteReadError:
        return None


async def _end(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        process.kill()
    await process.wait()
