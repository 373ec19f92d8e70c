"""Streamed requests, timed in the same way whichever engine answers."""

import asyncio
import json
import time
from dataclasses import dataclass
from typing import Any

import httpx

_STREAMED = {"model": "any", "stream": True, "stream_options": {"include_usage": True}}


@dataclass(frozen=True)
class Answer:
    first_text: float  # seconds after the request was sent
    finished: float
    prompt_tokens: int
    cached_tokens: int
    new_tokens: int


Lines = list[tuple[float, str]]  # each with when it arrived


async def ask(url: str, bodies: list[dict[str, Any]]) -> list[Answer]:
    """Sends every request at once. The client shares the cores, so it parses only afterwards."""
    async with httpx.AsyncClient(timeout=600, trust_env=False) as client:
        requests = [client.build_request("POST", url, json=body | _STREAMED) for body in bodies]
        start = time.perf_counter()
        streams = await asyncio.gather(*(_receive(client, each, start) for each in requests))
    return [_parse(url, lines) for lines in streams]


async def _receive(client: httpx.AsyncClient, request: httpx.Request, start: float) -> Lines:
    response = await client.send(request, stream=True)
    return [(time.perf_counter() - start, line) async for line in response.aiter_lines() if line]


def _parse(url: str, lines: Lines) -> Answer:
    chunks = [
        (when, json.loads(line.removeprefix("data: ")))
        for when, line in lines
        if line.startswith("data: {")
    ]
    choices = [(when, choice) for when, chunk in chunks for choice in chunk.get("choices", [])]
    finished = next((when for when, choice in choices if choice.get("finish_reason")), None)
    usage = chunks[-1][1].get("usage") if chunks else None
    if finished is None or usage is None:
        raise SystemExit(f"{url} gave no whole answer: {[line for _, line in lines[-2:]]}")
    texts = (
        when for when, each in choices if each.get("text") or each.get("delta", {}).get("content")
    )
    return Answer(
        first_text=next(texts, finished),
        finished=finished,
        prompt_tokens=usage["prompt_tokens"],
        cached_tokens=usage["prompt_tokens_details"]["cached_tokens"],
        new_tokens=usage["completion_tokens"],
    )
