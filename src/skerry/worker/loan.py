"""The front's use of its allowance, which the worker's idle pages fill the rest of the time."""

import asyncio
from collections import deque
from collections.abc import Callable

from skerry.engine.plan import UNANNOUNCED_BYTES, Plan
from skerry.worker import wire

_GRAIN = UNANNOUNCED_BYTES  # the worker hears only of changes this large


class Loan:
    def __init__(self, plan: Plan) -> None:
        self._needed = plan.extra_pages > 0
        self._used = 0
        self._send: Callable[[wire.Borrow], None] | None = None
        self._asked = _GRAIN
        self._granted = _GRAIN  # as of the last answer
        self._unanswered: deque[int] = deque()
        self._answered = asyncio.Event()

    @property
    def awaits_answer(self) -> bool:
        return bool(self._unanswered)

    def attach(self, send: Callable[[wire.Borrow], None] | None) -> None:
        """A new worker, or none. Either way no page is cached, so all that is asked is free."""
        self._send = send
        self._unanswered.clear()
        self._granted = self._asked
        self._answered.set()
        if send and self._asked > _GRAIN:
            self._tell_worker()

    async def borrow(self, size: int) -> None:
        self._change(size)
        needed = self._used
        try:
            while self._unanswered and self._assured() < min(needed, self._used):
                self._answered.clear()
                await self._answered.wait()
        except BaseException:
            self._change(-size)
            raise

    def give_back(self, size: int) -> None:
        self._change(-size)

    def note_answer(self) -> None:
        self._granted = self._unanswered.popleft()
        self._answered.set()

    def _assured(self) -> int:
        """A large grant is no use if the worker has yet to read that less was wanted after it."""
        return min(self._granted, *self._unanswered)

    def _change(self, size: int) -> None:
        self._used += size
        wanted = max(-(-self._used // _GRAIN), 1) * _GRAIN
        if self._needed and wanted != self._asked:
            self._asked = wanted
            self._tell_worker()

    def _tell_worker(self) -> None:
        if self._send:
            self._unanswered.append(self._asked)
            self._send(wire.Borrow(self._asked))
