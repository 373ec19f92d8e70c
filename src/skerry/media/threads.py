"""Work on a thread, for a caller that answers for its memory."""

import asyncio
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def run_to_its_end(threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
    """A thread can't be stopped, so a cancelled caller keeps all that it holds until it ends."""
    job = threads.submit(work)
    outcome = asyncio.wrap_future(job)
    try:
        return await asyncio.shield(outcome)
    except BaseException:
        job.cancel()
        while not outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([outcome])
        error = None if outcome.cancelled() else outcome.exception()
        while error:  # its frames hold the pixels
            traceback.clear_frames(error.__traceback__)
            error = error.__context__
        raise
    finally:
        del job, outcome  # or an error and this frame would keep each other alive
