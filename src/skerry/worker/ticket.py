"""The front's record of one request: enough to submit it again at any point."""

import asyncio
from collections.abc import Callable

from skerry.errors import EngineError
from skerry.request import Sampled, Submission


class Ticket:
    """One request's tokens, as an async iterator that ends when its last choice has."""

    def __init__(self, submission: Submission, cancel: Callable[[int, list[int]], None]) -> None:
        self.submission = submission
        self._cancel = cancel
        self._unread = set(submission.outputs)
        self._arrived: asyncio.Queue[Sampled | EngineError | None] = asyncio.Queue()

    def __aiter__(self) -> "Ticket":
        return self

    async def __anext__(self) -> Sampled:
        while self._unread:
            item = await self._arrived.get()
            if isinstance(item, EngineError):
                raise item
            if item and item.choice in self._unread:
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
        self._arrived.put_nowait(None)  # wakes a reader in another task

    def deliver(self, item: Sampled | EngineError) -> None:
        outputs = self.submission.outputs
        if isinstance(item, EngineError):
            outputs.clear()
        elif item.finish:
            outputs.pop(item.choice, None)
        elif item.choice in outputs:
            outputs[item.choice].append(item.token)
        self._arrived.put_nowait(item)
