"""From a reply's events to one JSON object, or to a stream of them."""

import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator

from skerry.api.failures import describe
from skerry.api.openai.choices import Choices, Json
from skerry.api.openai.errors import error_body
from skerry.api.responses import server_sent_event
from skerry.request import Delta, Event, Finish, Usage


async def whole_reply(events: AsyncIterable[Event], model: str, choices: Choices) -> Json:
    reply = _heading(choices.id_prefix, choices.whole_object, model)
    deltas: defaultdict[int, list[Delta]] = defaultdict(list)
    finished: dict[int, Json] = {}
    async for event in events:
        match event:
            case Delta(choice):
                deltas[choice].append(event)
            case Finish(choice, reason):
                text = "".join(delta.text for delta in deltas[choice])
                logprobs = [entry for delta in deltas[choice] for entry in delta.logprobs]
                finished[choice] = choices.whole(choice, text, logprobs, reason)
            case Usage():
                reply["choices"] = [finished[choice] for choice in sorted(finished)]
                reply["usage"] = _usage(event)
    return reply


async def streamed_reply(
    events: AsyncIterable[Event], model: str, choices: Choices, extras: Json, *, include_usage: bool
) -> AsyncIterator[bytes]:
    """`extras` are fields for the first chunk."""
    heading = _heading(choices.id_prefix, choices.piece_object, model)
    if include_usage:
        heading["usage"] = None
    opened: set[int] = set()

    def chunk(index: int, piece: Json) -> bytes:
        # Apart from the first piece, whose logprobs the official client's helper counts twice.
        opening = None if index in opened else choices.opening(index)
        first = server_sent_event(
            heading | {"choices": [opening or piece]} | ({} if opened else extras)
        )
        opened.add(index)
        return first + server_sent_event(heading | {"choices": [piece]}) if opening else first

    try:
        async for event in events:
            match event:
                case Delta(index, text, logprobs):
                    yield chunk(index, choices.piece(index, text, logprobs, None))
                case Finish(index, reason):
                    yield chunk(index, choices.piece(index, "", (), reason))
                case Usage() if include_usage:
                    yield server_sent_event(heading | {"choices": [], "usage": _usage(event)})
    except Exception as error:
        yield server_sent_event(error_body(describe(error)))
    else:
        yield b"data: [DONE]\n\n"


def _heading(id_prefix: str, kind: str, model: str) -> Json:
    reply_id = f"{id_prefix}-{secrets.token_hex(12)}"
    return {"id": reply_id, "object": kind, "created": int(time.time()), "model": model}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
