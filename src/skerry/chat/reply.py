"""The engine's tokens, as the events that every door reads."""

import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from skerry.chat.detokenizer import Detokenizer
from skerry.chat.stops import StopFilter, StopString
from skerry.checkpoints.vocabulary import Vocabulary
from skerry.request import Delta, Event, Finish, Logprob, Sampled, Usage
from skerry.worker.ticket import Ticket


class Reply:
    """An async iterator: Deltas and a Finish for each choice, then one Usage."""

    def __init__(
        self,
        ticket: Ticket,
        vocabulary: Vocabulary,
        stops: Sequence[StopString],
        *,
        drop_first_space: bool,
        trimmed_messages: int = 0,
        on_end: Callable[[], None] | None = None,
    ) -> None:
        self.trimmed_messages = trimmed_messages
        self.outputs = {index: array("i") for index in ticket.submission.outputs}  # read so far
        self.first_token_time = 0.0  # by time.perf_counter
        self._ticket = ticket
        self._on_end = on_end
        self._prompt_tokens = len(ticket.submission.prompt.tokens)
        self._unfinished = {
            index: _Choice(vocabulary, stops, drop_first_space)
            for index in ticket.submission.outputs
        }
        self._cached_tokens = self._prompt_tokens
        self._completion_tokens = 0
        self._events: deque[Event] = deque()

    @property
    def usage(self) -> Usage:
        """So far."""
        counts = self._prompt_tokens, self._cached_tokens, self._completion_tokens
        return Usage(*counts, self.trimmed_messages)

    @property
    def has_event(self) -> bool:
        """Whether the next one comes with no wait."""
        while not self._events and (sampled := self._ticket.take_arrived()):
            self._take(sampled)
        return bool(self._events)

    def prompt_text_tokens(self) -> list[int]:
        return self._ticket.submission.prompt.text_tokens()

    def __aiter__(self) -> "Reply":
        return self

    async def __anext__(self) -> Event:
        try:
            while not self._events:
                self._take(await anext(self._ticket))
        except Exception:
            self.close()
            raise
        event = self._events.popleft()
        if isinstance(event, Usage):
            self.close()
        return event

    def close(self) -> None:
        """Cancels whatever is still being generated."""
        self._ticket.close()
        self._events.clear()
        on_end, self._on_end = self._on_end, None
        if on_end:
            on_end()

    def _take(self, sampled: Sampled) -> None:
        self.first_token_time = self.first_token_time or time.perf_counter()
        self.outputs[sampled.choice].append(sampled.token)
        self._completion_tokens += 1
        self._cached_tokens = min(self._cached_tokens, sampled.cached_tokens)
        for event in self._unfinished[sampled.choice].events(sampled):
            self._events.append(event)
            if isinstance(event, Finish):
                self._ticket.end_choice(event.choice)
                del self._unfinished[event.choice]
        if not self._unfinished:
            self._events.append(self.usage)


class _Choice:
    """A token's logprob goes out with the last of its text, so it never shows a stop string."""

    def __init__(
        self, vocabulary: Vocabulary, stops: Sequence[StopString], drop_first_space: bool
    ) -> None:
        self._vocabulary = vocabulary
        self._detokenizer = Detokenizer(vocabulary, drop_first_space=drop_first_space)
        self._filter = StopFilter(stops)
        self._decoded = 0  # characters
        self._held: deque[tuple[int, Logprob]] = deque()  # with where each token's text ends

    def events(self, sampled: Sampled) -> Iterator[Delta | Finish]:
        text = "" if sampled.finish == "stop" else self._decode(sampled)
        if sampled.finish:
            text = self._filter.push(text + self._detokenizer.flush()) + self._filter.flush()
        else:
            text = self._filter.push(text)
        logprobs = []
        while self._held and self._held[0][0] <= self._filter.released:
            logprobs.append(self._held.popleft()[1])
        if text or logprobs:
            yield Delta(sampled.choice, text, tuple(logprobs))
        if reason := "stop" if self._filter.stopped else sampled.finish:
            yield Finish(sampled.choice, reason, self._filter.stopped)

    def _decode(self, sampled: Sampled) -> str:
        text = self._detokenizer.push(sampled.token)
        self._decoded += len(text)
        if sampled.logprob is not None:
            bytes_of = self._vocabulary.bytes_of
            top = tuple(Logprob(token, bytes_of(token), logprob) for token, logprob in sampled.top)
            chosen = Logprob(sampled.token, bytes_of(sampled.token), sampled.logprob, top)
            end = self._decoded + self._detokenizer.mid_character
            self._held.append((end, chosen))
        return text
